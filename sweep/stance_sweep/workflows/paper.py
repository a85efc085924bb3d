"""Reproduce the paper's Tables 1 and 2 on any corpus."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stance_sweep.core.arrays import Array
from stance_sweep.core.errors import UserError
from stance_sweep.core.metrics import Metric, Scores
from stance_sweep.core.missing_inputs import NO_MISSING_INPUTS
from stance_sweep.core.records import Failure, TrialConfig
from stance_sweep.data.corpus import Corpus
from stance_sweep.data.readers.load import load_gold
from stance_sweep.data.readers.matching import get_labels_by_id
from stance_sweep.ensemble.selected_ensemble import Ensemble, Member, SelectedEnsemble
from stance_sweep.execution.executor import Executor
from stance_sweep.execution.jobs import Job
from stance_sweep.execution.resources import Resources
from stance_sweep.features.inputs.blocks import get_block
from stance_sweep.features.pipeline import FeaturePipeline
from stance_sweep.inference.model import Model
from stance_sweep.progress import Observer
from stance_sweep.search.restriction import resolve_split, restrict_space
from stance_sweep.search.space import SearchSpace
from stance_sweep.search.space_files import load_space, read_toml
from stance_sweep.storage.workspace import Workspace
from stance_sweep.training.baselines import predict_svm_baseline
from stance_sweep.training.declarations import Declarations
from stance_sweep.training.evaluator import Evaluator, TrainingContext

# Table 2's baseline is the organisers' system, which the paper also quotes.
QUOTED_TASK_B_BASELINE = 0.628


@dataclass(frozen=True)
class PaperRow:
    """`test_80` and `test_100` are test f-avgs after training on 80% and on all of the rows."""

    system: str
    eval_accuracy: float
    eval_f_avg: float
    test_80: float | None
    test_100: float | None
    stand_in: bool


@dataclass(frozen=True)
class PaperTable:
    title: str
    rows: list[PaperRow]
    notes: list[str]


class _SystemResult(NamedTuple):
    """`test_labels` are predicted after training on 80% and on all rows; empty without a test."""

    validation_scores: Scores
    test_labels: list[Array]


def run_paper_tables(
    corpus: Corpus,
    table_numbers: Sequence[int],
    vectors_path: Path | None,
    workspace: Workspace,
    resources: Resources,
    observer: Observer,
) -> list[PaperTable]:
    """Run each table's systems. The embeddings in `vectors_path` replace the presets' stand-ins."""
    Metric.from_classes(corpus.classes, "f_avg")  # raises unless the classes are stances
    test_gold = _load_test_gold(corpus)
    embeddings = {}
    if vectors_path:
        document = read_toml(vectors_path)
        embeddings = dict(Declarations.from_document(document, vectors_path.parent).embeddings)
    tables = []
    for number in table_numbers:
        notes: list[str] = []
        space = load_space(f"table{number}")
        stand_ins = space.declarations.embeddings.keys() - embeddings.keys()
        declarations = Declarations({**space.declarations.embeddings, **embeddings})
        space = resolve_split(replace(space, declarations=declarations), corpus)
        splits = space.splitter.create_splits(corpus)
        space = restrict_space(space, corpus, len(splits.validation.train_indices), notes.append)
        space = _mark_disabled_graphs(space).pin_revisions()
        context = TrainingContext.from_corpus(corpus, space.declarations, splits, workspace.cache)
        context = replace(context, test_posts=None if test_gold is None else corpus.test)
        rows = _run_systems(space, context, test_gold, stand_ins, resources, observer)
        if any(row.stand_in for row in rows):
            notes.append("* Stand-in: vectors trained on these tweets, not the paper's file.")
        if number == 2:
            if "graph" in corpus.available_inputs:
                notes.append(_describe_author_vector_gains(rows))
            notes.append(
                f"The paper's baseline, {QUOTED_TASK_B_BASELINE}, is quoted and not run. It is "
                "from the paper's data, so it does not compare with other corpora."
            )
        task = "A, text only" if number == 1 else "B, with and without social features"
        tables.append(PaperTable(f"Table {number} (Task {task}) on {corpus.title}", rows, notes))
    return tables


def _load_test_gold(corpus: Corpus) -> Array | None:
    if not corpus.path or corpus.test is None:
        return None
    gold = load_gold(corpus.path, corpus.classes)
    return None if gold is None else get_labels_by_id(corpus.test["id"], gold, "the gold file")


def _mark_disabled_graphs(space: SearchSpace) -> SearchSpace:
    """Mark the system names that end with a graph method, if the data has no edges."""
    named_configs = {
        f"{name} (left out)" if params.get("graph") == "none" else name: params
        for name, params in space.named_configs.items()
    }
    return replace(space, named_configs=named_configs)


def _describe_author_vector_gains(rows: list[PaperRow]) -> str:
    """Compare consecutive rows, in the paper's column T%100 if there are test labels."""
    column = "Eval f-avg" if rows[0].test_100 is None else "T%100"
    scores = [row.eval_f_avg if row.test_100 is None else row.test_100 for row in rows]
    gains = (f"{on - off:+.3f}" for on, off in zip(scores[::2], scores[1::2], strict=True))
    return (
        f"The author vector's gain in {column}, for rows 1, 3, 5, 7 and 9: {', '.join(gains)}. "
        "As in the paper, row 3 also adds a convolution."
    )


def _run_systems(
    space: SearchSpace,
    context: TrainingContext,
    test_gold: Array | None,
    stand_ins: set[str],
    resources: Resources,
    observer: Observer,
) -> list[PaperRow]:
    configs = {
        name: TrialConfig(params)
        for name, params in zip(space.named_configs, space.iterate_grid(), strict=True)
        if space.declarations.components.get_modalities(params)
    }
    jobs = [Job(_evaluate_system, (config,), tag=name) for name, config in configs.items()]
    if space.name == "table1":
        jobs.append(Job(_evaluate_svm, (), tag="Baseline: SVM on unigrams"))
    rows = {}
    with Executor(context, resources, list(configs.values()), observer) as executor:
        executor.prepare_features(configs.values(), [context.splits.validation])
        observer.begin(space.name, len(jobs))
        for job, result in executor.run_jobs(jobs):
            name = job.tag
            if isinstance(result, Failure):
                raise UserError(f"the system {name!r} failed: {result.reason}")
            test_80 = test_100 = None
            if test_gold is not None:
                test_80, test_100 = (context.metric(test_gold, y) for y in result.test_labels)
            rows[name] = PaperRow(
                system=name,
                eval_accuracy=result.validation_scores["accuracy"],
                eval_f_avg=result.validation_scores["f_avg"],
                test_80=test_80,
                test_100=test_100,
                stand_in=name in configs
                and not stand_ins.isdisjoint(configs[name].params.values()),
            )
            observer.advance()
    return [rows[job.tag] for job in jobs]


def _list_training_sets(evaluator: Evaluator) -> list[Array]:
    """Return the row indices of the 80% and 100% models, or nothing without test posts."""
    if evaluator.context.test_posts is None:
        return []
    return [evaluator.splits.validation.train_indices, np.arange(len(evaluator.labels))]


def _evaluate_system(evaluator: Evaluator, config: TrialConfig) -> _SystemResult:
    """Evaluate `config` without fallback models: in the paper, one network labels every post."""
    context = evaluator.context
    evaluation = evaluator.evaluate_config(config)
    member = Member(config, evaluation.best_epoch)
    selected = SelectedEnsemble({NO_MISSING_INPUTS: Ensemble((member,))})
    test_labels = []
    for train_indices in _list_training_sets(evaluator):
        assert context.test_posts is not None
        arrays = evaluator.fit_task(context.make_refit_task(config, member.epochs, train_indices))
        model = Model.from_trained(evaluator, selected, {member.key: arrays}, train_indices)
        test_labels.append(model.predict_probabilities(context.test_posts).argmax(1))
    return _SystemResult(evaluation.scores, test_labels)


def _evaluate_svm(evaluator: Evaluator) -> _SystemResult:
    context = evaluator.context
    split = evaluator.splits.validation
    labels = evaluator.labels
    features = evaluator.make_pipeline(split.train_indices)
    predicted_labels = predict_svm_baseline(features, labels, split.train_indices, features)
    scores = context.metric.compute_scores(
        labels[split.validation_indices], predicted_labels[split.validation_indices]
    )
    test_labels = []
    for train_indices in _list_training_sets(evaluator):
        assert context.test_posts is not None
        features = evaluator.make_pipeline(train_indices)
        get_block(features, "unigram")  # fits the vocabulary, which the test pipeline reads
        test_store = replace(features.store, training_posts=None)
        test_features = FeaturePipeline(test_store, context.test_posts)
        test_labels.append(predict_svm_baseline(features, labels, train_indices, test_features))
    return _SystemResult(scores, test_labels)
