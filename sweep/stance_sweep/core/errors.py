"""Errors that a user can fix."""

from collections.abc import Iterable
from difflib import get_close_matches
from numbers import Integral
from typing import Any


class UserError(Exception):
    """An error in the input. The message names the cause and the fix."""


class TrialsFailingError(Exception):
    """The run stopped after too many consecutive failed trials."""


def require_count(name: str, value: Any) -> None:
    """Raise a UserError that names `name` unless `value` is a positive integer."""
    if not isinstance(value, Integral) or int(value) < 1:
        raise UserError(f"{name} must be a whole number, at least 1, not {value!r}.")


def describe_missing_extra(extra: str) -> str:
    return f'needs the {extra} extra. In your clone of stance-sweep, run: pip install ".[{extra}]"'


def make_unknown_name_error(kind: str, name: object, valid_names: Iterable[str]) -> UserError:
    """Return an error for the unknown `name` that lists `valid_names` and suggests the nearest."""
    names = list(valid_names)
    nearest = get_close_matches(str(name).lower(), names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return UserError(f"unknown {kind} {name!r}.{hint} Choose from: {', '.join(names)}.")
