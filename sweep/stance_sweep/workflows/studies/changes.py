"""Detect how a run's search space or data splits differ from those of a stored study."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np

from stance_sweep.core.arrays import Array
from stance_sweep.core.errors import UserError
from stance_sweep.core.records import Params, Trial
from stance_sweep.data.corpus import Corpus
from stance_sweep.data.splits import Splitter
from stance_sweep.search.sampling import has_explicit_seeds
from stance_sweep.search.space import SearchSpace
from stance_sweep.storage.study import StudyStore
from stance_sweep.storage.study_record import StudyRecord
from stance_sweep.workflows.studies.provenance import has_data_changed
from stance_sweep.workflows.studies.resume import restore_stored_corpus

# Releases differ slightly in the near duplicates that they detect, which needs no new study.
MAX_LEAKED_FRACTION = 0.05
_MAX_LISTED_VALUES = 3


def describe_space_changes(record: StudyRecord, space: SearchSpace) -> list[str]:
    """Return a phrase for each difference between `space` and the study's space."""
    distributions = space.to_dict()
    changes = []
    for name, hyperparameter in space.hyperparameters.items():
        if (stored := record.space.get(name, hyperparameter.default)) != distributions[name]:
            changes.append(f"{name} changed from {stored} to {distributions[name]}")
    if record.named_configs != space.named_configs:
        changes.append("systems changed")
    return changes


def find_excluded_values(trials: Sequence[Trial], space: SearchSpace) -> list[list[str]]:
    """Return, for each of `trials` that lies outside `space`, the values that `space` excludes."""
    allows_value = cache(lambda name, value: space.get_distribution(name).allows_value(value))
    # Unless the space sets seeds, each trial has a derived one.
    ignored_names = () if has_explicit_seeds(space) else ("seed",)

    def list_excluded_values(params: Params, named_config: Params) -> list[str]:
        return [
            f"{name} = {str(value).lower() if isinstance(value, bool) else value}"
            for name, value in params.items()
            if name not in ignored_names
            and not (
                named_config[name] == value if name in named_config else allows_value(name, value)
            )
        ]

    named_configs = list(space.named_configs.values()) or [{}]
    excluded = (
        min(
            (list_excluded_values(trial.config.params, config) for config in named_configs), key=len
        )
        for trial in trials
    )
    return list(filter(None, excluded))


def require_trials_in_space(
    study_name: str, record: StudyRecord, trials: Sequence[Trial], space: SearchSpace
) -> None:
    """Raise if `space` has changed and no longer contains all of the study's `trials`."""
    changes = describe_space_changes(record, space)
    if not (changes and (excluded := find_excluded_values(trials, space))):
        return
    counts = Counter(value for values in excluded for value in values)
    listed = ", ".join(value for value, _ in counts.most_common(_MAX_LISTED_VALUES))
    if len(counts) > _MAX_LISTED_VALUES:
        listed += " and their other values"
    raise UserError(
        f"the study {study_name!r} cannot be resumed, since the space leaves out {len(excluded):,} "
        f"of its {len(trials):,} trials ({'; '.join(changes)}). To keep them, let it also allow "
        f"{listed}. To search without them, start a new study with --study NAME; it reuses the "
        "cached features."
    )


def describe_split_change(
    store: StudyStore, corpus: Corpus, space: SearchSpace, duplicate_ids: Array
) -> str | None:
    """Return why the study's split differs from the one that a new study would get, or None.

    `space` is as the user gave it. Changed training data or an edited `split` in the space is not
    described: resuming reports those as errors.
    """
    stored_corpus = restore_stored_corpus(store, corpus)
    record = store.record
    if has_data_changed(record, stored_corpus):
        return None
    if stored_corpus.digests["author"] != corpus.digests["author"]:  # also if rows were dropped
        return "it took placeholders, such as [deleted], for real authors or texts"
    stored_method = record.space["split"]
    if "split" not in space.distributions and stored_method != (
        method := Splitter.from_corpus(corpus).method
    ):
        if method == "target":
            return "its folds share targets, so they do not measure the score on new targets"
        return f'it has split = "{stored_method}", and the data now calls for "{method}"'
    splits = store.get_splits()
    if splits.group_digest != corpus.group_digest:
        if splits.group_digest:
            return "the data's groups have changed since its folds were made"
        return "its folds put posts of one group (such as a thread) on both sides"
    leaked_count = sum(
        np.isin(duplicate_ids[fold.validation_indices], duplicate_ids[fold.train_indices]).sum()
        for fold in splits.folds
    )
    if leaked_count > MAX_LEAKED_FRACTION * len(duplicate_ids):
        return f"{leaked_count:,} of its validation posts have a near duplicate in training"
    return None
