"""The result of model selection, and its stored form."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stance_sweep.core.metrics import Scores
from stance_sweep.core.missing_inputs import MISSING_GRAPH, MISSING_OTHER_POSTS
from stance_sweep.ensemble.selected_ensemble import SelectedEnsemble
from stance_sweep.ensemble.unfinished import UnfinishedWork

# The stored key of each built-in fallback's score.
_SCORE_KEYS = {MISSING_GRAPH: "without_edges", MISSING_OTHER_POSTS: "alone"}


@dataclass(frozen=True)
class CrossValidatedTrial:
    """A trial's cross-validated score. It is `tied` if not significantly worse than the best."""

    number: int
    score: float
    interval: list[float]
    validation_score: float
    tied: bool
    weight: float
    epochs: int

    def to_dict(self) -> dict[str, Any]:
        return {
            "number": self.number,
            "score": self.score,
            "interval": self.interval,
            "validation_score": self.validation_score,
            "tied": self.tied,
            "weight": self.weight,
            "epochs": self.epochs,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> CrossValidatedTrial:
        return cls(
            number=stored["number"],
            score=stored["score"],
            interval=stored["interval"],
            validation_score=stored["validation_score"],
            tied=stored["tied"],
            weight=stored["weight"],
            epochs=stored["epochs"],
        )


@dataclass(frozen=True)
class SelectionResult:
    """The selected ensemble and its estimated test score.

    All figures except `ranking` are computed on the same `rows`, unless `notes` say otherwise.

    Attributes:
        expected: The estimated test score, in the study's metric. `scores` has all the metrics.
        interval: The 95% prediction interval for a test set of `test_rows` posts.
        pick: The selected ensemble.
        trials_seen: The number of complete trials at the time of selection.
        mistakes: The most confident misclassifications.
        gain: `expected` minus `baseline`.
        verdict: The baseline comparison: "better", "no better" or "worse".
        fallback_scores: By fallback name, the estimated test score when that input is missing.
        unfinished: The work that a time budget or a failure left undone.
        uses_default_candidates: False after `confirm -k`, and in studies of formats 1 and 2.
    """

    expected: float
    interval: list[float]
    scores: Scores
    pick: SelectedEnsemble
    ranking: list[CrossValidatedTrial]
    trials_seen: int
    confusion: list[list[int]]
    mistakes: list[dict[str, Any]]
    baseline_name: str | None = None
    baseline: float | None = None
    gain: float | None = None
    gain_interval: list[float] | None = None
    verdict: str | None = None
    fallback_scores: Mapping[str, float] = field(default_factory=dict)
    rows: int | None = None
    test_rows: int | None = None
    ranked_by_dev: bool = False
    unfinished: list[UnfinishedWork] = field(default_factory=list)
    uses_default_candidates: bool = False
    notes: list[str] = field(default_factory=list)

    @property
    def complete(self) -> bool:
        return not self.unfinished

    @property
    def without_edges(self) -> float | None:
        """The estimated test score for authors whose edges are unknown."""
        return self.fallback_scores.get(MISSING_GRAPH)

    @property
    def alone(self) -> float | None:
        """The estimated test score for single-post authors."""
        return self.fallback_scores.get(MISSING_OTHER_POSTS)

    def to_dict(self) -> dict[str, Any]:
        stored = {
            "expected": self.expected,
            "interval": self.interval,
            "scores": self.scores,
            "pick": self.pick.to_dict(),
            "ranking": [entry.to_dict() for entry in self.ranking],
            "trials_seen": self.trials_seen,
            "confusion": self.confusion,
            "mistakes": self.mistakes,
            "baseline_name": self.baseline_name,
            "baseline": self.baseline,
            "gain": self.gain,
            "gain_interval": self.gain_interval,
            "verdict": self.verdict,
            "without_edges": self.without_edges,
            "alone": self.alone,
            "rows": self.rows,
            "test_rows": self.test_rows,
            "ranked_by_dev": self.ranked_by_dev,
            "unfinished": [work.to_dict() for work in self.unfinished],
            "default_candidates": self.uses_default_candidates,
            "notes": self.notes,
        }
        plugin_scores = {
            name: score for name, score in self.fallback_scores.items() if name not in _SCORE_KEYS
        }
        return stored | {"fallback_scores": plugin_scores} if plugin_scores else stored

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> SelectionResult:
        built_in_scores = {
            name: stored[key] for name, key in _SCORE_KEYS.items() if stored.get(key) is not None
        }
        return cls(
            expected=stored["expected"],
            interval=stored["interval"],
            scores=stored["scores"],
            pick=SelectedEnsemble.from_dict(stored["pick"]),
            ranking=[CrossValidatedTrial.from_dict(entry) for entry in stored["ranking"]],
            trials_seen=stored["trials_seen"],
            confusion=stored["confusion"],
            mistakes=stored["mistakes"],
            baseline_name=stored.get("baseline_name"),
            baseline=stored.get("baseline"),
            gain=stored.get("gain"),
            gain_interval=stored.get("gain_interval"),
            verdict=stored.get("verdict"),
            fallback_scores=built_in_scores | stored.get("fallback_scores", {}),
            rows=stored.get("rows"),
            test_rows=stored.get("test_rows"),
            ranked_by_dev=stored.get("ranked_by_dev", False),
            unfinished=[UnfinishedWork.from_dict(work) for work in stored.get("unfinished", [])],
            uses_default_candidates=stored.get("default_candidates", False),
            notes=stored.get("notes", []),
        )
