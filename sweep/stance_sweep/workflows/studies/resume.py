"""Restore what a stored study needs to train again: its corpus, splits and declarations."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from stance_sweep.analysis.leaderboard import Leaderboard
from stance_sweep.core.arrays import compute_digest
from stance_sweep.core.errors import UserError
from stance_sweep.core.records import Trial, TrialConfig
from stance_sweep.data.corpus import Corpus
from stance_sweep.data.readers.load import reload_verbatim
from stance_sweep.data.splits import DataSplits
from stance_sweep.execution.executor import Executor
from stance_sweep.execution.resources import Resources
from stance_sweep.features.cache import Cache
from stance_sweep.progress import Observer
from stance_sweep.search.distributions import parse_distribution
from stance_sweep.search.restriction import require_gensim
from stance_sweep.search.space import SearchSpace
from stance_sweep.storage.migrations.format_1_data import migrate_format_1_splits
from stance_sweep.storage.study import StudyStore
from stance_sweep.storage.study_record import StudyRecord
from stance_sweep.training.baselines import build_baseline_config
from stance_sweep.training.declarations import Declarations
from stance_sweep.training.evaluator import TrainingContext
from stance_sweep.workflows.studies.provenance import has_data_changed, has_same_embeddings

# The number of top trials whose configurations resolve `device="auto"`.
_REPRESENTATIVE_TRIAL_COUNT = 100


@contextmanager
def open_study_executor(
    store: StudyStore, corpus: Corpus, cache: Cache | None, resources: Resources, observer: Observer
) -> Iterator[Executor]:
    """Lock the study, and yield an executor with its corpus, splits and declarations."""
    with store.acquire_lock():
        context = load_context(store, corpus, cache)
        top_trials = Leaderboard.from_store(store).ranked_trials[:_REPRESENTATIVE_TRIAL_COUNT]
        configs = [context.declarations.build_config(e.trial.config.params) for e in top_trials]
        with Executor(context, resources, configs, observer) as executor:
            yield executor


def restore_stored_corpus(store: StudyStore, corpus: Corpus) -> Corpus:
    """Return `corpus` as the study read it: before 0.4.0, with markup and placeholders kept.

    Return `corpus` itself if neither version matches the study's digests.
    """
    migrate_format_1_splits(store, corpus)
    if not has_data_changed(store.record, corpus):
        return corpus
    verbatim = reload_verbatim(corpus)
    migrate_format_1_splits(store, verbatim)
    return corpus if has_data_changed(store.record, verbatim) else verbatim


def restore_corpus_and_splits(store: StudyStore, corpus: Corpus) -> tuple[Corpus, DataSplits]:
    """Return `corpus` with the study's tokenisation options, and the study's splits."""
    corpus = restore_stored_corpus(store, corpus)
    record = store.record
    if has_data_changed(record, corpus):
        raise UserError(
            f"the study {store.name!r} cannot be resumed, since its scores would not be "
            f"comparable: the data changed (it was {record.data_summary}). Restore it, or start a "
            "new study with --study NAME."
        )
    corpus = replace(corpus, stop_words=frozenset(record.stop_words or ()), segment=record.segment)
    return corpus, store.get_splits()


def update_data_path(store: StudyStore, corpus: Corpus) -> None:
    """Store `corpus.path` as the study's data path. Raise if `corpus` is not the study's data."""
    with store.acquire_lock():
        restore_corpus_and_splits(store, corpus)
        store.set_last_run(replace(store.last_run, data_path=corpus.path))


def load_context(store: StudyStore, corpus: Corpus, cache: Cache | None) -> TrainingContext:
    corpus, splits = restore_corpus_and_splits(store, corpus)
    record = store.record
    used_values = {value for trial in store.get_trials() for value in trial.config.params.values()}
    declarations = load_declarations(record).pin_revisions(used_values)
    require_gensim(load_stored_space(record, declarations))
    return TrainingContext.from_corpus(corpus, declarations, splits, cache, record.metric_name)


def load_trials(store: StudyStore, context: TrainingContext) -> list[Trial]:
    """Return the study's trials, with defaults for the hyperparameters that were added since."""
    return [
        replace(trial, config=context.declarations.build_config(trial.config.params))
        for trial in store.get_trials()
    ]


def load_declarations(record: StudyRecord) -> Declarations:
    """Read the study's vector files and plugins from their recorded paths."""
    declarations = Declarations.from_document(record.get_declaration_tables(), Path())
    if not has_same_embeddings(record.embeddings, declarations.embeddings):
        raise UserError(
            "a vector file or model directory of this study has changed. Restore it, or run a new "
            "study."
        )
    if list(map(compute_digest, declarations.plugins.values())) != list(record.plugins.values()):
        raise UserError("a plugin of this study has changed. Restore it, or run a new study.")
    return replace(declarations, revisions=record.revisions)


def load_stored_space(record: StudyRecord, declarations: Declarations) -> SearchSpace:
    distributions = {
        name: parse_distribution(name, declarations.hyperparameters[name], values)
        for name, values in record.space.items()
    }
    return SearchSpace(record.space_name, distributions, record.named_configs, declarations)


def make_baseline_config(
    record: StudyRecord, declarations: Declarations, configs: Sequence[TrialConfig]
) -> TrialConfig:
    """Return the logistic baseline on the modalities of the study whose trials are `configs`."""
    modalities = load_stored_space(record, declarations).modalities
    graph_methods = {config.get("graph") for config in configs}
    return build_baseline_config(declarations, configs[0], modalities, graph_methods)
