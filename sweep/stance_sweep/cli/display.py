"""Printing results to standard output."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from stance_sweep.cli.options import FormatOptions
from stance_sweep.core.formatting import escape_text
from stance_sweep.core.output_files import is_stdout
from stance_sweep.reporting.tables import ResultTable

_PIPED_OUTPUT_WIDTH = 120


def print_lines(*lines: str) -> None:
    """Print `lines` with their control characters escaped."""
    print(escape_text("\n".join(lines)))


def print_summary(output_path: Path, *lines: str) -> None:
    """Print `lines`, on standard error if `output_path` is standard output."""
    print(escape_text("\n".join(lines)), file=sys.stderr if is_stdout(output_path) else sys.stdout)


def print_json(document: Any) -> None:
    print(json.dumps(document))


def print_tables(tables: Iterable[ResultTable], output_format: FormatOptions) -> None:
    """Print `tables` as Markdown, LaTeX or plain text, separated by blank lines."""
    for index, table in enumerate(tables):
        if index:
            print()
        if output_format.markdown:
            print_lines(table.to_markdown())
        elif output_format.latex:
            print_lines(table.to_latex())
        else:
            print_table(table)


def print_table(table: ResultTable) -> None:
    """Print `table` as plain text, with its title and notes."""
    import rich.box
    import rich.console
    import rich.table

    grid = rich.table.Table(box=rich.box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, heading in enumerate(table.header):
        is_numeric = table.is_numeric(index)
        grid.add_column(
            escape_text(heading),
            justify="right" if is_numeric else "left",
            overflow="fold",
            no_wrap=is_numeric,
        )
    for row in table.rows:
        grid.add_row(*map(escape_text, row))
    print_lines(table.title)
    width = None if sys.stdout.isatty() else _PIPED_OUTPUT_WIDTH
    rich.console.Console(markup=False, emoji=False, highlight=False, width=width).print(grid)
    print_lines(*table.notes)
