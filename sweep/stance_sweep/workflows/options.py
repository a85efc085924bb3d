"""The options of a sweep, validated before any data is read."""

from dataclasses import dataclass, field

from stance_sweep.core.errors import UserError, require_count
from stance_sweep.execution.resources import Resources

MAX_TRIALS = 100_000


@dataclass(frozen=True)
class SweepOptions:
    """Where `seed`, `sampler` or `metric` is None, a stored study keeps its value.

    `screen` is True to screen every trial that supports it, False to screen none, and None to
    screen only if the sweep is long enough to benefit.
    """

    trials: int
    resources: Resources = field(default_factory=Resources)
    seed: int | None = None
    sampler: str | None = None
    metric: str | None = None
    screen: bool | None = None
    confirm: bool = True
    retry_failed: bool = False

    def __post_init__(self) -> None:
        require_count("trials", self.trials)
        if self.trials > MAX_TRIALS:
            raise UserError(f"trials must be from 1 to {MAX_TRIALS:,}, not {self.trials}.")
