"""A table of results, and its Markdown and LaTeX forms. Every form escapes the cells."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    # At the start of a row, [ and * would be parsed as arguments of the preceding line break.
    "[": "{[}",
    "*": "{*}",
}
# The text width of LaTeX's default page in characters, at \normalsize and at \footnotesize.
_NORMAL_LINE_WIDTH = 56
_SMALL_LINE_WIDTH = 76
_NUMERIC_CELL = re.compile(r"[-+<]?[\d.,]*( ± [\d.]+)?[*%]?")
_MARKDOWN_SYNTAX = re.compile(r"[\\|*`<>\[\]~$]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])")


@dataclass(frozen=True)
class ResultTable:
    title: str
    header: list[str]
    rows: list[list[str]]
    notes: list[str] = field(default_factory=list)

    @classmethod
    def from_columns(
        cls, title: str, columns: Mapping[str, Iterable[str]], notes: list[str]
    ) -> ResultTable:
        """Build a table from `columns`, which maps each heading to its cells."""
        rows = [list(row) for row in zip(*columns.values(), strict=True)]
        return cls(title, list(columns), rows, notes)

    def is_numeric(self, column_index: int) -> bool:
        return all(_NUMERIC_CELL.fullmatch(row[column_index]) for row in self.rows)

    def to_markdown(self) -> str:
        alignments = [
            "---:" if self.is_numeric(index) else "---" for index in range(len(self.header))
        ]
        header, *rows = (list(map(_escape_markdown, row)) for row in [self.header, *self.rows])
        grid = "\n".join(f"| {' | '.join(row)} |" for row in [header, alignments, *rows])
        title = f"**{_escape_markdown(self.title)}**"
        return "\n\n".join([title, grid, *map(_escape_markdown, self.notes)])

    def to_latex(self) -> str:
        header, *rows = (
            " & ".join(map(_escape_latex, row)) + r" \\" for row in [self.header, *self.rows]
        )
        caption = _escape_latex(" ".join([f"{self.title}.", *self.notes]))
        alignments = ["r" if self.is_numeric(index) else "l" for index in range(len(self.header))]
        widths = [max(map(len, cells)) + 1 for cells in zip(self.header, *self.rows, strict=True)]
        widest_index = widths.index(max(widths))
        if sum(widths) > _SMALL_LINE_WIDTH and alignments[widest_index] == "l":
            fraction = max(1 - (sum(widths) - max(widths)) / _SMALL_LINE_WIDTH, 0.2)
            alignments[widest_index] = rf"p{{{fraction:.2f}\linewidth}}"
        style = r"\centering"
        if sum(widths) > _NORMAL_LINE_WIDTH:
            style += r"\footnotesize\setlength{\tabcolsep}{3pt}"
        lines = [
            r"\begin{table}",
            style,
            rf"\begin{{tabular}}{{{''.join(alignments)}}}",
            *(r"\hline", header, r"\hline", *rows, r"\hline"),
            r"\end{tabular}",
            rf"\caption{{{caption}}}",
            r"\end{table}",
        ]
        return "\n".join(lines)


def format_value(value: Any) -> str:
    """Format a hyperparameter `value`: Booleans as in TOML, floats to 3 significant digits."""
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(text.split()))


def _escape_latex(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX_ESCAPES))
