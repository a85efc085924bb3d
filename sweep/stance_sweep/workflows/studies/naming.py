"""Find the study that a run without a study name resumes or copies."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, count

from stance_sweep.core.arrays import Array
from stance_sweep.core.errors import UserError
from stance_sweep.core.formatting import sanitize_file_name
from stance_sweep.core.metrics import Metric
from stance_sweep.data.corpus import Corpus
from stance_sweep.search.restriction import resolve_split
from stance_sweep.search.space import SearchSpace
from stance_sweep.storage.catalogue import list_study_names
from stance_sweep.storage.database import Database
from stance_sweep.storage.study import StudyStore
from stance_sweep.storage.study_record import StudyRecord
from stance_sweep.training.evaluator import TrainingContext
from stance_sweep.workflows.options import SweepOptions
from stance_sweep.workflows.studies.changes import (
    describe_space_changes,
    describe_split_change,
    find_excluded_values,
)
from stance_sweep.workflows.studies.provenance import (
    has_data_changed,
    make_record,
    require_compatible_study,
)
from stance_sweep.workflows.studies.resume import load_trials


def choose_study_name(
    database: Database,
    corpus: Corpus,
    space: SearchSpace,
    metric: Metric,
    duplicate_ids: Array,
    log: Callable[[str], None],
) -> str:
    """Name the study after `corpus` and `space`, or find this data's study under another name.

    A study whose split differs from a new study's is not resumed. The new study's name then
    ends in its group type, as in "-by-target".
    """
    suffix = f"-synthetic-{space.name}" if corpus.synthetic else f"-{space.name}"
    if metric != Metric.from_classes(corpus.classes):
        suffix += f"-{metric.name}"
    name = sanitize_file_name(corpus.name + suffix)
    existing_names = list_study_names(database)
    pattern = re.compile(rf"{re.escape(sanitize_file_name(suffix))}(-by-[a-z]+(-\d+)?)?$")
    other_names = (
        store.name
        for store, record in _list_comparable_studies(database, corpus, metric)
        if pattern.search(store.name) and record.space_name == space.name
    )
    changes_by_name = {}
    for candidate in chain([name] if name in existing_names else [], other_names):
        store = StudyStore(database, candidate)
        if not (change := describe_split_change(store, corpus, space, duplicate_ids)):
            return candidate
        changes_by_name[candidate] = change
    if not changes_by_name:
        return name
    splits = resolve_split(space, corpus).splitter.create_splits(corpus, duplicate_ids)
    stem = f"{name}-by-{splits.group_type}"
    new_names = chain([name, stem], (f"{stem}-{number}" for number in count(2)))
    new_name = next(candidate for candidate in new_names if candidate not in existing_names)
    old_name, change = next(iter(changes_by_name.items()))
    log(f"Starting a new study, {new_name}. The study {old_name} is kept, but {change}.")
    return new_name


def find_extended_study(
    database: Database, context: TrainingContext, space: SearchSpace, options: SweepOptions
) -> StudyStore | None:
    """Return the largest idle study whose space `space` extends and that suits `options`."""
    trial_counts = {}
    for store, record in _list_comparable_studies(database, context.corpus, context.metric):
        new_record = make_record(context, record.data_summary, space, options, record)
        with suppress(UserError):
            require_compatible_study(store.name, record, new_record, store.get_trials())
            trials = load_trials(store, context)
            if (
                any(trial.scores for trial in trials)
                and describe_space_changes(record, space)
                and not find_excluded_values(trials, space)
                and not (options.screen is False and any(trial.screened for trial in trials))
                and store.has_splits()
                and store.get_splits().to_dict() == context.splits.to_dict()
                and not database.is_study_locked(store.name)
            ):
                trial_counts[store] = len(trials)
    return max(trial_counts, key=trial_counts.__getitem__, default=None)


def _list_comparable_studies(
    database: Database, corpus: Corpus, metric: Metric
) -> Iterator[tuple[StudyStore, StudyRecord]]:
    """Yield the studies of `corpus` and `metric`, most recently run first."""
    for name in reversed(list_study_names(database)):
        store = StudyStore(database, name)
        with suppress(UserError):  # a corrupt study must not block a new one
            record = store.record
            if record.metric_name == metric.name and not has_data_changed(record, corpus):
                yield store, record
