"""The declaration of one hyperparameter: its values, its default, and when it applies."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from stance_sweep.core.errors import UserError, make_unknown_name_error
from stance_sweep.core.records import Params, Value, is_enabled


@dataclass(frozen=True)
class Hyperparameter:
    """A hyperparameter of the type of its `default`.

    A stored config that lacks it gets `default`, so a new one's default must not change any model.
    `applies` may read only hyperparameters declared earlier. A value is one of `choices`, or a
    number from `low` to `high`. With `accepts_false`, false is read as 0.0.
    """

    default: Value
    applies: Callable[[Params], bool] = lambda params: True
    choices: Sequence[str] = ()
    low: float = 0
    high: float = math.inf
    accepts_false: bool = False

    def validate_value(self, name: str, value: Any) -> Value:
        """Return `value` as the declared type, or raise a UserError that names `name`."""
        if self.choices:
            if not isinstance(value, str) or value not in self.choices:
                raise make_unknown_name_error(name, value, self.choices)
            return value
        value_type = type(self.default)
        if value_type is bool:
            if not isinstance(value, bool):
                raise UserError(f"{name} must be true or false, without quotes, not {value!r}.")
            return value
        if value is False and self.accepts_false and value_type is float:
            return 0.0
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        if is_number and self.low <= value <= self.high and value_type(value) == value:
            return value_type(value)
        expected = "a whole number" if value_type is int else "a number"
        raise UserError(f"{name} must be {expected} from {self.low} to {self.high}, not {value!r}.")


def make_enabled_predicate(*names: str) -> Callable[[Params], bool]:
    return lambda params: any(is_enabled(params, name) for name in names)
