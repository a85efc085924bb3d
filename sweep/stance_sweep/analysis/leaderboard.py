"""A snapshot of a study with its trials in rank order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean, stdev
from typing import Any

from stance_sweep.analysis.performance_summary import PerformanceSummary
from stance_sweep.core.records import Trial
from stance_sweep.ensemble.selection_result import CrossValidatedTrial, SelectionResult
from stance_sweep.storage.study import StudyStore
from stance_sweep.storage.study_record import RunRecord, StudyRecord


@dataclass(frozen=True)
class SeedStatistics:
    """Statistics of the scores of trials that differ only in their seed."""

    count: int
    mean: float
    sd: float

    @classmethod
    def from_scores(cls, scores: Sequence[float]) -> SeedStatistics:
        return cls(len(scores), fmean(scores), stdev(scores) if len(scores) > 1 else 0.0)


@dataclass(frozen=True)
class RankedTrial:
    """A complete trial on the leaderboard.

    Attributes:
        trial: The trial, with its validation scores.
        metric: The name of the study's metric.
        confirmed: Its cross-validation result, if it was a candidate in model selection.
        seeds: Statistics over the seeds of its configuration, if that ran with several.
    """

    trial: Trial
    metric: str
    confirmed: CrossValidatedTrial | None = None
    seeds: SeedStatistics | None = None

    @property
    def score(self) -> float:
        """The cross-validated score if there is one, and otherwise the validation score."""
        return self.confirmed.score if self.confirmed else self.trial.score

    def to_dict(self) -> dict[str, Any]:
        """Return an entry of `top --json`. Keys named after metrics hold validation scores."""
        trial = self.trial
        seed_statistics = {}
        if seeds := self.seeds:
            seed_statistics = {"seeds": seeds.count, "seed_mean": seeds.mean, "seed_sd": seeds.sd}
        return {
            "number": trial.number,
            "score": self.score,
            **seed_statistics,
            "cross_validated": bool(self.confirmed),
            "weight_in_pick": self.confirmed.weight if self.confirmed else 0.0,
            **trial.scores,
            "screened": trial.screened,
            "best_epoch": trial.best_epoch,
            "seconds": round(trial.seconds, 3),
            "params": dict(trial.config.params),
        }

    def to_row(self) -> dict[str, Any]:
        """Return `to_dict()` flattened, with a key for each hyperparameter."""
        row = self.to_dict()
        params = row.pop("params")
        return row | params


@dataclass(frozen=True)
class Leaderboard:
    """A study's trials and model selection, as they were when it was read."""

    study_name: str
    record: StudyRecord
    run: RunRecord
    trials: Sequence[Trial]
    selection: SelectionResult | None

    @classmethod
    def from_store(cls, store: StudyStore) -> Leaderboard:
        # Read the selection first: during a sweep, it must refer only to trials that were read.
        selection = store.get_selection()
        return cls(store.name, store.record, store.last_run, store.get_trials(), selection)

    @cached_property
    def ranked_trials(self) -> list[RankedTrial]:
        """The complete trials, best first. Cross-validated trials precede the others."""
        metric = self.record.metric_name
        candidates = self.selection.ranking if self.selection else []
        cross_validated = [
            RankedTrial(self.trials[candidate.number], metric, candidate)
            for candidate in candidates
        ]
        candidate_numbers = {candidate.number for candidate in candidates}
        remaining = [
            RankedTrial(trial, metric)
            for trial in self.trials
            if trial.scores and trial.number not in candidate_numbers
        ]
        remaining.sort(key=lambda entry: -entry.score)
        return _sort_by_seed_mean(cross_validated) + _sort_by_seed_mean(remaining)

    @property
    def trials_by_config(self) -> list[list[RankedTrial]]:
        """`ranked_trials`, with one list for all the seeds of a configuration."""
        return _group_by_config(self.ranked_trials)

    @property
    def performance_summary(self) -> PerformanceSummary | None:
        return PerformanceSummary(self.selection, self.record) if self.selection else None


def _group_by_config(entries: Sequence[RankedTrial]) -> list[list[RankedTrial]]:
    """Group the `entries` whose configurations differ only in the seed."""
    groups: dict[frozenset, list[RankedTrial]] = {}
    for entry in entries:
        key = frozenset({**entry.trial.config.params, "seed": 0}.items())
        groups.setdefault(key, []).append(entry)
    return list(groups.values())


def _sort_by_seed_mean(entries: Sequence[RankedTrial]) -> list[RankedTrial]:
    """Sort `entries` by each configuration's mean over its seeds, which stay adjacent."""
    groups = [
        (SeedStatistics.from_scores([entry.score for entry in group]), group)
        for group in _group_by_config(entries)
    ]
    groups.sort(key=lambda pair: -pair[0].mean)
    return [
        replace(entry, seeds=statistics) if statistics.count > 1 else entry
        for statistics, group in groups
        for entry in group
    ]
