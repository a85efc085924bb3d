"""One self-contained HTML page about a study."""

from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from stance_sweep.analysis.discriminative_terms import find_discriminative_terms
from stance_sweep.analysis.label_errors import select_uncertain_posts
from stance_sweep.analysis.leaderboard import Leaderboard
from stance_sweep.analysis.out_of_fold_posts import OutOfFoldPosts
from stance_sweep.core.errors import UserError
from stance_sweep.core.output_files import OutputFile
from stance_sweep.core.records import Trial
from stance_sweep.ensemble.selection_result import CrossValidatedTrial
from stance_sweep.features.inputs.blocks import BlockInput
from stance_sweep.features.inputs.registry import list_inputs
from stance_sweep.reporting import plots
from stance_sweep.reporting.class_table import build_classes_table
from stance_sweep.reporting.leaderboard import build_leaderboard_table, describe_trial
from stance_sweep.reporting.main_effects import MainEffects, summarize_main_effects
from stance_sweep.reporting.methods import Methods, build_methods
from stance_sweep.reporting.post_tables import (
    build_discriminative_terms_table,
    build_label_errors_table,
    build_uncertain_posts_table,
    describe_excluded_rows,
)
from stance_sweep.reporting.score_tables import build_groups_table
from stance_sweep.reporting.study_status import get_study_status
from stance_sweep.reporting.tables import ResultTable

_MIN_LEADERBOARD_ROWS = 10
_MAX_PLOTTED_EFFECTS = 16
_MAX_PLOTTED_CANDIDATES = 12
_MAX_TARGETS = 20
_MAX_LABEL_ERRORS = 1000
_MAX_TERMS_PER_KIND = 10
_MAX_UNCERTAIN_POSTS = 20


@dataclass(frozen=True)
class _Panel:
    title: str
    caption: str
    svg: bytes = b""

    @property
    def data_url(self) -> str:
        return "data:image/svg+xml;base64," + b64encode(self.svg).decode()


@dataclass(frozen=True)
class _CorpusSections:
    """The sections of the page that need the study's corpus."""

    scores_by_target: ResultTable | None
    label_error_count: int
    label_errors: ResultTable
    discriminative_terms: ResultTable
    uncertain_posts: ResultTable | None
    methods: Methods


def write_report(
    leaderboard: Leaderboard,
    baselines: Mapping[str, float],
    out_of_fold: OutOfFoldPosts | UserError,
    predictions: pd.DataFrame | None,
    output: OutputFile,
) -> None:
    """Write the report of the study of `leaderboard` to `output`.

    Args:
        leaderboard: The study's trials and model selection.
        baselines: The baselines' validation scores, by name.
        out_of_fold: The labelled posts, or the error that the page shows instead.
        predictions: What `predict` returned for the test posts, for uncertainty sampling.
        output: The file to write.
    """
    record = leaderboard.record
    selection = leaderboard.selection
    if not (trials := [entry.trial for entry in leaderboard.ranked_trials]):
        raise UserError(f"the study {leaderboard.study_name!r} has no complete trial to report on.")
    member_ranks = [
        rank
        for rank, group in enumerate(_group_candidates(leaderboard), 1)
        if any(candidate.weight for candidate in group)
    ]
    corpus_sections = None
    if isinstance(out_of_fold, OutOfFoldPosts):
        corpus_sections = _build_corpus_sections(leaderboard, out_of_fold, predictions)
    environment = Environment(
        loader=PackageLoader("stance_sweep.reporting", "."),
        autoescape=True,
        undefined=StrictUndefined,
    )
    page = environment.get_template("report.html").render(
        status=get_study_status(leaderboard),
        record=record,
        best_trial=trials[0],
        best_trial_description=describe_trial(trials[0], record.varying),
        selection=selection,
        summary=leaderboard.performance_summary,
        classes_table=selection and build_classes_table("", selection.confusion, record.metric),
        baselines=baselines,
        leaderboard_table=build_leaderboard_table(
            leaderboard, max([_MIN_LEADERBOARD_ROWS, *member_ranks])
        ),
        panels=list(_iter_panels(trials, leaderboard)),
        corpus_sections=corpus_sections,
        corpus_error=None if corpus_sections else out_of_fold,
    )
    with output.open() as file:
        file.write(page)


def _build_corpus_sections(
    leaderboard: Leaderboard, out_of_fold: OutOfFoldPosts, predictions: pd.DataFrame | None
) -> _CorpusSections:
    corpus = out_of_fold.corpus
    targets = out_of_fold.posts["target"]
    scores_by_target = None
    if 1 < targets.nunique() <= _MAX_TARGETS:
        comparison = out_of_fold.compare_with_baseline(targets, describe_excluded_rows(out_of_fold))
        scores_by_target = build_groups_table(comparison)
    uncertain_posts = None
    if predictions is not None:
        if corpus.test is None or predictions["id"].tolist() != corpus.test["id"].tolist():
            raise UserError("predictions must have the ids of the study's test posts, in order.")
        # The probability columns follow `id` and `label`.
        probabilities = predictions.iloc[:, 2 : 2 + len(corpus.classes)].to_numpy()
        posts = select_uncertain_posts(corpus.test, probabilities, corpus, _MAX_UNCERTAIN_POSTS)
        uncertain_posts = build_uncertain_posts_table(posts)
    label_errors = out_of_fold.find_label_errors()
    terms = find_discriminative_terms(corpus, _MAX_TERMS_PER_KIND)
    return _CorpusSections(
        scores_by_target=scores_by_target,
        label_error_count=len(label_errors),
        label_errors=build_label_errors_table(label_errors, _MAX_LABEL_ERRORS),
        discriminative_terms=build_discriminative_terms_table(terms),
        uncertain_posts=uncertain_posts,
        methods=build_methods(leaderboard, out_of_fold),
    )


def _group_candidates(leaderboard: Leaderboard) -> list[list[CrossValidatedTrial]]:
    """Return the cross-validated trials in rank order, with one list for each configuration."""
    groups = (
        [entry.confirmed for entry in group if entry.confirmed]
        for group in leaderboard.trials_by_config
    )
    return [group for group in groups if group]


def _iter_panels(trials: Sequence[Trial], leaderboard: Leaderboard) -> Iterator[_Panel]:
    record = leaderboard.record
    metric_title = record.metric.title
    main_effects = summarize_main_effects(trials, record)
    yield _build_main_effects_panel(main_effects, metric_title)
    if groups := _group_candidates(leaderboard)[:_MAX_PLOTTED_CANDIDATES]:
        caption = (
            f"Cross-validated{record.grouping_suffix}, with new seeds and 95% confidence "
            "intervals. Blue ones are in the selected ensemble."
        )
        height = 1 + 0.22 * len(groups)
        svg = plots.render_svg(
            plots.plot_cross_validated_scores, groups, metric_title, height=height
        )
        yield _Panel("Top trials", caption, svg)
    if len(trials_by_label := _group_by_social_inputs(trials)) > 1:
        svg = plots.render_svg(plots.plot_social_inputs, trials_by_label, metric_title)
        caption = "A dot for each trial, and a bar at the median."
        yield _Panel("Social features, off and on", caption, svg)
    svg = plots.render_svg(plots.plot_score_against_cost, trials, metric_title)
    yield _Panel("Score against cost", "A dot for each trial.", svg)
    yield _Panel("Would more trials help?", main_effects.more_trials)


def _build_main_effects_panel(summary: MainEffects, metric_title: str) -> _Panel:
    title = "Main effects"
    notes = " ".join(summary.notes)
    if not (effects := summary.effects[:_MAX_PLOTTED_EFFECTS]):
        return _Panel(title, notes)
    caption = (
        f"The {len(effects)} largest of {len(summary.effects)} comparisons. Blue ones are "
        f"significant; the probability of any false positive is at most {summary.error_rate:.0%}. "
        f"{notes}"
    )
    height = 0.8 + 0.2 * len(effects)
    svg = plots.render_svg(plots.plot_main_effects, effects, metric_title, height=height)
    return _Panel(title, caption, svg)


def _group_by_social_inputs(trials: Sequence[Trial]) -> dict[str, list[Trial]]:
    """Group `trials` by how much of the interaction graph they use, under each group's label."""
    edge_inputs = [
        input_
        for input_ in list_inputs()
        if input_.modality == "graph" and not isinstance(input_, BlockInput)
    ]
    without_graph, with_communities, with_edges = [], [], []
    for trial in trials:
        if any(input_.is_enabled(trial.config.params) for input_ in edge_inputs):
            with_edges.append(trial)
        elif trial.config.communities:
            with_communities.append(trial)
        else:
            without_graph.append(trial)
    groups = {
        "off": without_graph,
        "communities\nonly": with_communities,
        "author's\nedges": with_edges,
    }
    return {label: group for label, group in groups.items() if group}
