"""The records passed between the workflows, the workers and the database."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stance_sweep.core.arrays import Array, compute_digest
from stance_sweep.core.metrics import Scores

Value = bool | int | float | str
Params = Mapping[str, Any]
# The values that disable a hyperparameter.
DISABLED_VALUES = (False, "none")


def is_enabled(params: Params, name: str) -> bool:
    return params.get(name, False) not in DISABLED_VALUES


def list_enabled_blocks(params: Params) -> list[str]:
    return sorted(
        name.removeprefix("use_")
        for name, value in params.items()
        if name.startswith("use_") and value
    )


@dataclass(frozen=True)
class TrialConfig:
    """A value for every hyperparameter that applies to one trial."""

    params: Params

    def __getitem__(self, name: str) -> Any:
        return self.params[name]

    def get(self, name: str, default: Any = None) -> Any:
        return self.params.get(name, default)

    def is_enabled(self, name: str) -> bool:
        return is_enabled(self.params, name)

    @property
    def blocks(self) -> list[str]:
        return list_enabled_blocks(self.params)

    @property
    def communities(self) -> list[str]:
        return [name for name in self.blocks if name.endswith("_community")]

    @property
    def fingerprint(self) -> str:
        return compute_digest(dict(self.params))


@dataclass(frozen=True)
class Evaluation:
    """A config's result on the validation rows, at its best epoch.

    `score` is in the study's metric. `screened` marks a low-fidelity evaluation.
    """

    score: float
    scores: Scores
    learning_curve: list[float]
    best_epoch: int
    probabilities: Array
    seconds: float
    screened: bool = False


@dataclass(frozen=True)
class Failure:
    reason: str
    traceback: str = field(default="", compare=False)


@dataclass(frozen=True)
class Trial:
    """A row of a study. `scores` is empty until it completes.

    Trials that were screened together have the same `screening_group`.
    """

    number: int
    state: str
    config: TrialConfig
    score: float = field(default=float("nan"), compare=False)
    scores: Scores = field(default_factory=dict)
    best_epoch: int = 0
    seconds: float = 0.0
    screened: bool = False
    screened_score: float | None = None
    screening_group: int | None = None
    failure: str | None = None
    traceback: str | None = None

    @property
    def is_finished(self) -> bool:
        return self.state in ("COMPLETE", "FAIL")
