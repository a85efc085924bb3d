"""Errors and warnings about the data, each with the dataset.toml options that would fix it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli_w

from stance_sweep.core.errors import UserError
from stance_sweep.core.formatting import escape_line

MANIFEST_NAME = "dataset.toml"

# The content of a dataset.toml, or a part of it.
type ManifestOptions = dict[str, Any]


@dataclass(frozen=True)
class ColumnChoice:
    """A column that could have `role`. `file_name` is its [table."..."] section, if any."""

    role: str
    column: str
    sample: str
    file_name: str | None = None

    def to_comment(self) -> str:
        line = tomli_w.dumps({self.role: self.column}).strip()
        return escape_line(f"# {line}  # {self.sample}")


@dataclass(frozen=True)
class Problem:
    """An error or a warning. A draft applies `fix`, and lists `choices` for the user to select."""

    message: str
    fix: ManifestOptions = field(default_factory=dict)
    choices: tuple[ColumnChoice, ...] = ()

    def __str__(self) -> str:
        options = self.fix
        if self.choices and not options:
            choice = self.choices[0]
            options = make_column_options(choice.file_name, {choice.role: choice.column})
        line = " ".join(tomli_w.dumps(options).split())
        return f"{self.message} In {MANIFEST_NAME}: {line}" if options else self.message


class DataError(UserError):
    """One or more problems, printed with one dataset.toml that covers them all."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = list({problem.message: problem for problem in problems}.values())

    def __str__(self) -> str:
        lines = [problem.message for problem in self.problems]
        if toml := format_options(apply_fixes({}, self.problems), self.problems).rstrip():
            has_choices = any(problem.choices for problem in self.problems)
            action = ", and uncomment one column for each role that you need" if has_choices else ""
            lines += [
                f"Put these options in a {MANIFEST_NAME} beside the data, correcting any that "
                f"are wrong{action}. `stance-sweep check DATA --write` drafts one.",
                toml,
            ]
        return "\n".join(lines)


@contextmanager
def collect_errors(problems: list[Problem]) -> Iterator[None]:
    """Catch a UserError and add it to `problems`, so that later steps can report theirs too."""
    try:
        yield
    except UserError as error:
        problems += error.problems if isinstance(error, DataError) else [Problem(str(error))]


def make_file_options(path: Path | None, **options: Any) -> ManifestOptions:
    """Nest `options` in the section for `path`. A DataFrame, whose `path` is None, gets none."""
    return {"table": {path.name: options}} if path else {}


def make_column_options(file_name: str | None, columns: dict[str, str]) -> ManifestOptions:
    """Nest `columns` in the section for `file_name`, or at the top level if that is None."""
    return {"table": {file_name: {"columns": columns}}} if file_name else {"columns": columns}


def merge_options(options: ManifestOptions, overrides: ManifestOptions) -> ManifestOptions:
    """Merge `overrides` into a copy of `options`, recursively."""
    return options | {
        key: merge_options(options.get(key, {}), value) if isinstance(value, dict) else value
        for key, value in overrides.items()
    }


def apply_fixes(options: ManifestOptions, problems: list[Problem]) -> ManifestOptions:
    """Merge the fixes of `problems` into `options`. On a conflict, the earlier problem wins."""
    for problem in reversed(problems):
        options = merge_options(options, problem.fix)
    return options


def format_options(options: ManifestOptions, problems: Iterable[Problem]) -> str:
    """Return `options` as TOML, with each choice of `problems` as a comment in its section."""
    choices = {
        (choice.file_name, choice.role, choice.column): choice
        for problem in problems
        for choice in problem.choices
    }
    # tomli_w writes no comments, so each one replaces a temporary key.
    comments = {}
    for index, choice in enumerate(choices.values()):
        placeholder = make_column_options(choice.file_name, {f"choice-{index}": ""})
        options = merge_options(options, placeholder)
        comments[f'choice-{index} = ""'] = choice.to_comment()
    lines = tomli_w.dumps(options).split("\n")[:-1]
    return "".join(f"{comments.get(line, line)}\n" for line in lines)


def truncate_text(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[:max_length]}..."
