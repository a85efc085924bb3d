"""A methods paragraph about a study, for a paper."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stance_sweep.analysis.discriminative_terms import MIN_TARGET_POSTS
from stance_sweep.analysis.leaderboard import Leaderboard
from stance_sweep.analysis.out_of_fold_posts import OutOfFoldPosts
from stance_sweep.analysis.performance_summary import format_interval, join_phrases
from stance_sweep.core.missing_inputs import list_input_names
from stance_sweep.core.records import TrialConfig
from stance_sweep.data.corpus import Corpus
from stance_sweep.data.splits import DataSplits
from stance_sweep.ensemble.selected_ensemble import Ensemble, SelectedEnsemble
from stance_sweep.ensemble.selection_result import SelectionResult
from stance_sweep.features.inputs.registry import list_inputs
from stance_sweep.reporting.model_descriptions import (
    describe_family,
    describe_inputs,
    get_input_references,
)
from stance_sweep.reporting.references import list_cited_references
from stance_sweep.storage.study_record import StudyRecord

_SAMPLER_DESCRIPTIONS = {
    "random": "sampled without regard to earlier scores",
    "tpe": "sampled by TPE (Bergstra et al. 2011)",
}


@dataclass(frozen=True)
class Methods:
    """A methods `paragraph`, and the references that it cites as `works`."""

    paragraph: str
    works: list[str]

    def __str__(self) -> str:
        return "\n".join([self.paragraph, "", *self.works])


def build_methods(leaderboard: Leaderboard, out_of_fold: OutOfFoldPosts) -> Methods:
    """Describe the study of `leaderboard`, which must have a model selection."""
    selection = leaderboard.selection
    record = leaderboard.record
    assert selection
    configs = [member.config for member in selection.pick.ensemble.members]
    sentences = [
        *_describe_search(leaderboard, selection),
        *_describe_cross_validation(selection, record, out_of_fold.splits),
        _describe_final_model(selection.pick.ensemble, record),
        *_describe_model_inputs(configs, record, out_of_fold.corpus),
        *_describe_fallback_models(selection.pick),
        *_describe_estimate(selection, out_of_fold),
    ]
    paragraph = " ".join(sentences)
    return Methods(paragraph, list_cited_references(paragraph, get_input_references(record)))


def _describe_search(leaderboard: Leaderboard, selection: SelectionResult) -> Iterator[str]:
    record = leaderboard.record
    trials = [trial for trial in leaderboard.trials if trial.scores][: selection.trials_seen]
    yield (
        f"We built a classifier with stance-sweep {record.versions.get('stance-sweep', '')}, which "
        f"runs on Optuna (Akiba et al. 2019). The data were {record.data_summary}."
    )
    yield f"Models were ranked by {record.metric.definition.replace(' is ', ', ', 1)}"
    yield (
        f"We evaluated {_format_count(len(trials), 'hyperparameter configuration')} from the "
        f"search space {record.space_name}, {_SAMPLER_DESCRIPTIONS[record.sampler]}, on "
        f"{record.validation_row_count:,} validation posts ({record.split_description})."
    )
    if screened_count := sum(trial.screened for trial in trials):
        yield (
            f"Of those evaluations, {screened_count:,} were low-fidelity, with shortened or shared "
            "training."
        )


def _describe_cross_validation(
    selection: SelectionResult, record: StudyRecord, splits: DataSplits
) -> Iterator[str]:
    yield (
        f"For model selection, {_format_count(len(selection.ranking), 'configuration')} went "
        f"through {splits.fold_ids.max() + 1}-fold cross-validation{record.grouping_suffix}, with "
        "all features that learn from text or labels fitted within each fold."
    )
    if splits.is_dev.any():
        yield (
            "The posts of the dev file were held out of training in every fold. The final model "
            "was then trained on all labelled posts, including those of the dev file."
        )
    if splits.excluded_indices:
        yield "No fold trained on a post from the same group (such as a thread) as a held-out post."


def _describe_final_model(ensemble: Ensemble, record: StudyRecord) -> str:
    configs = [member.config for member in ensemble.members]
    member_counts = Counter(describe_family(config, record) for config in configs)
    plurals = {
        describe_family(config, record): describe_family(config, record, plural=True)
        for config in configs
    }
    model = join_phrases(
        f"{count} {plurals[family]}" if count > 1 else f"one {family}"
        for family, count in member_counts.items()
    )
    if len({member.weight for member in ensemble.members}) > 1:
        model = f"an average, weighted by ensemble selection (Caruana et al. 2004), of {model}"
    elif len(configs) > 1:
        model = f"the uniform average of {model}"
    steps = []
    if ensemble.stacking_weights:
        stacking = "stacking with a logistic meta-learner"
        if ensemble.pools_authors:
            stacking += " that also uses the predictions for the author's other posts"
        steps.append(stacking)
    if ensemble.class_weights:
        steps.append("class weights")
    if steps:
        model += f", followed by {join_phrases(steps)}"
    return f"The final model is {model}."


def _describe_model_inputs(
    configs: Sequence[TrialConfig], record: StudyRecord, corpus: Corpus
) -> Iterator[str]:
    inputs = [phrase for config in configs for phrase in describe_inputs(config, record)]
    has_several_targets = (corpus.train["target"].value_counts() >= MIN_TARGET_POSTS).sum() > 1
    target_families = {config["head"] for config in configs if config.get("by_target")}
    if has_several_targets and target_families & {"linear", "kernel"}:
        inputs.append("the target through feature augmentation (Daumé 2007)")
    elif has_several_targets and target_families:
        inputs.append("the target")
    if inputs:
        subject = "Between them, its members use" if len(configs) > 1 else "It uses"
        yield f"{subject} {join_phrases(inputs)}."


def _describe_fallback_models(selected: SelectedEnsemble) -> Iterator[str]:
    fallbacks = {
        input_.fallback.name: input_.fallback for input_ in list_inputs() if input_.fallback
    }
    names = list_input_names(selected.by_missing_inputs)
    missing = [
        fallbacks[name].missing_description
        for name in names
        if name in fallbacks and fallbacks[name].is_cross_validated
    ]
    if missing:
        yield f"Fallback models are used where an author's {' or '.join(missing)} are unknown."
    if plugin_names := [name for name in names if name not in fallbacks]:
        yield f"There are fallback models for missing inputs ({', '.join(plugin_names)})."


def _describe_estimate(selection: SelectionResult, out_of_fold: OutOfFoldPosts) -> Iterator[str]:
    yield (
        "To estimate its test score, we predicted each fold with an ensemble selected on the other "
        f"folds, which gave {out_of_fold.metric.title} {selection.expected:.3f} on "
        f"{selection.rows:,} posts."
    )
    if out_of_fold.is_dev_only:
        yield "Those are the dev file's posts, whose labels differed from the training file's."
    elif out_of_fold.excluded_row_count:
        yield "That excludes the validation posts, which had chosen the candidates."
    if selection.verdict == "worse":
        yield "This model is the baseline, since the ensemble of configurations scored worse."
    elif selection.gain_interval:
        yield (
            f"The baseline, {selection.baseline_name}, scored {selection.baseline:.3f} on the same "
            f"posts: a gain of {selection.gain:+.3f} (95% confidence interval "
            f"{format_interval(selection.gain_interval, '+')}, from a paired bootstrap of "
            f"{out_of_fold.splits.group_type}s or the variance among folds, whichever was wider)."
        )


def _format_count(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
