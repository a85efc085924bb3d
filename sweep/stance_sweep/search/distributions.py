"""The distribution of one hyperparameter: a choice or a range."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from optuna import Trial
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from stance_sweep.core.errors import UserError, make_unknown_name_error
from stance_sweep.core.hyperparameter import Hyperparameter
from stance_sweep.core.records import Value

_RANGE_KEYS = ("low", "high", "log", "step")


@dataclass(frozen=True)
class Choice:
    values: tuple[Value, ...]

    @property
    def varies(self) -> bool:
        return len(self.values) > 1

    @property
    def extremes(self) -> tuple[Value, ...]:
        return self.values

    @cached_property
    def optuna_distribution(self) -> BaseDistribution:
        return CategoricalDistribution(self.values)

    def allows_value(self, value: Any) -> bool:
        return value in self.values

    def suggest_value(self, trial: Trial, name: str) -> Any:
        return trial.suggest_categorical(name, self.values)

    def to_json(self) -> Any:
        return list(self.values) if self.varies else self.values[0]


@dataclass(frozen=True)
class Range:
    low: Any
    high: Any
    log: bool = False
    step: Any = None

    varies = True

    @property
    def extremes(self) -> tuple[Value, ...]:
        return self.low, self.high

    @property
    def values(self) -> Iterable[Value]:
        """Every value of a discrete range, or the two ends of a continuous one."""
        if self.step is None:
            return self.extremes
        step_count = round((self.high - self.low) / self.step)
        return (round(self.low + index * self.step, 12) for index in range(step_count + 1))

    @cached_property
    def optuna_distribution(self) -> BaseDistribution:
        distribution_type = IntDistribution if isinstance(self.low, int) else FloatDistribution
        return distribution_type(self.low, self.high, log=self.log, step=self.step)

    def allows_value(self, value: Any) -> bool:
        return value in self.values if self.step else self.low <= value <= self.high

    def suggest_value(self, trial: Trial, name: str) -> Any:
        suggest = trial.suggest_int if isinstance(self.low, int) else trial.suggest_float
        value = suggest(name, self.low, self.high, log=self.log, step=self.step)
        return round(value, 12) if self.step else value

    def to_json(self) -> Any:
        step = {"step": self.step} if self.step else {}
        return {"low": self.low, "high": self.high, "log": self.log, **step}


type Distribution = Choice | Range


def parse_distribution(name: str, hyperparameter: Hyperparameter, entry: object) -> Distribution:
    """Parse a space file's `entry` for the hyperparameter `name`: a value, a list or a range."""
    if isinstance(entry, dict):
        return _parse_range(name, hyperparameter, entry)
    values = entry if isinstance(entry, list) else [entry]
    if not values:
        raise UserError(f"{name} is an empty list. Give at least one value, or remove the line.")
    valid_values = (hyperparameter.validate_value(name, value) for value in values)
    return Choice(tuple(dict.fromkeys(valid_values)))


def _parse_range(name: str, hyperparameter: Hyperparameter, table: dict[str, Any]) -> Distribution:
    value_type = type(hyperparameter.default)
    if value_type not in (int, float):
        raise UserError(f"{name} is not a number, so it takes a value or a list, not a range.")
    for key in table.keys() - set(_RANGE_KEYS):
        raise make_unknown_name_error(f"key in the range of {name}", key, _RANGE_KEYS)
    if not {"low", "high"} <= table.keys():
        raise UserError(f"the range of {name} needs both low and high.")
    low: Any = hyperparameter.validate_value(name, table["low"])
    high: Any = hyperparameter.validate_value(name, table["high"])
    log = bool(Hyperparameter(False).validate_value(f"{name}'s log", table.get("log", False)))
    step: Any = 1 if value_type is int else None
    if low > high:
        raise UserError(f"the range of {name} has low {low} above high {high}. Swap them.")
    if low == high:
        return Choice((low,))
    if log and (low <= 0 or "step" in table):
        raise UserError(f"the log range of {name} needs low above 0, and cannot have a step.")
    if "step" in table:
        step_limits = Hyperparameter(hyperparameter.default, low=1e-9, high=hyperparameter.high)
        step = step_limits.validate_value(f"{name}'s step", table["step"])
        step_count = (high - low) / step
        if abs(step_count - round(step_count)) > 1e-9 or step_count < 0.5:
            raise UserError(f"steps of {step} from {low} miss {name}'s high, {high}. Change one.")
    return Range(low, high, log, step)
