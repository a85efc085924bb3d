"""Parse the string columns of a Table as texts, ids, numbers and emoji."""

import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pandas as pd

from stance_sweep.data.readers.limits import MAX_TEXT_CHARACTERS
from stance_sweep.data.readers.markup import flatten_structures, strip_markup
from stance_sweep.data.readers.placeholders import is_placeholder_author, is_placeholder_text
from stance_sweep.data.readers.schema import MISSING_VALUES
from stance_sweep.data.readers.table import Table
from stance_sweep.data.tokens import VARIATION_SELECTORS

_ROUNDED_ID = r"\d(?:[.,]\d+[eE]\+?|[eE]\+)\d+|\d{16,}[.,]0+"
# Exact ids with spreadsheet formatting: ="123", '123, 123.0 and 1,234,567.
_FORMATTED_ID = r"""="\d+"|'\d+|\d+\.0|\d{1,3}(?:[,. ']\d{3}){2,}"""
# Fewer ids than this may all look rounded by chance.
_MIN_ROUNDED_IDS = 10
_ROUNDING_MESSAGE = (
    "is an id that a spreadsheet or a float column has rounded, so digits are lost. Export the "
    "data again from its source, with this column as text."
)


def parse_texts(table: Table) -> pd.Series:
    """Return normalised texts. Unless `verbatim` is set, remove markup and placeholders."""
    column = table.cells["text"]
    table.reject_invalid_cells(
        "text",
        column.str.len() > MAX_TEXT_CHARACTERS,
        f"is longer than the limit of {MAX_TEXT_CHARACTERS:,} characters. Shorten it, or look for "
        "an unmatched quote.",
    )
    if not table.manifest.verbatim:
        column, is_textless = flatten_structures(column)
        # A minority are posts that quote JSON, or that have only an attachment.
        if is_textless.sum() > max(1, len(column) / 2):
            table.reject_invalid_cells(
                "text",
                is_textless,
                "is structured data with no text field. Convert the column to plain text.",
            )
        column = strip_markup(column.mask(is_textless & column.str.startswith("["), ""))
        column = column.mask(is_placeholder_text(column), "")
    return column.str.normalize("NFC").str.replace("\u00a0", " ")


def parse_ids(table: Table, role: str) -> pd.Series:
    """Return the ids in column `role`, with "" for missing ones and placeholders."""
    column = table.cells[role]
    is_numeric = column.str.isdigit() & column.str.isascii()
    if not is_numeric.all():
        others = column[~is_numeric].str.normalize("NFKC")
        # Even when rounded, these ids keep each author or group on one side of a split.
        report = (
            table.warn_about_invalid_cells
            if role in ("author", "group")
            else table.reject_invalid_cells
        )
        report(role, others.str.fullmatch(_ROUNDED_ID), _ROUNDING_MESSAGE)
        digits = others.str.replace(r"\.0$|\D", "", regex=True)
        others = others.mask(others.str.fullmatch(_FORMATTED_ID), digits)
        others = others.str.replace(r"^'([-=+@])", r"\1", regex=True)  # undo escape_formula
        column = column.mask(~is_numeric, others.mask(others.isin(MISSING_VALUES), ""))
    long_ids = column[(column.str.len() >= 18) & is_numeric]
    if long_ids.str.endswith("0").all() and _are_rounded_floats(long_ids.unique()[:1000]):
        table.warn_about_invalid_cells(role, long_ids.ne(""), _ROUNDING_MESSAGE)
    if role != "id" and not table.manifest.verbatim:
        column = column.mask(is_placeholder_author(column), "")
    return column


def parse_post_ids(table: Table) -> pd.Series:
    """Return each row's id, or its row number if the table has no valid id column."""
    column = table.parse_optional_column("id", _parse_complete_ids)
    return table.cells["row"].astype("str") if column is None or column.eq("").all() else column


def parse_authors(table: Table) -> pd.Series:
    return parse_ids(table, "author")


def parse_groups(table: Table) -> pd.Series:
    """Return group ids. A root post with no group joins the group that has its id."""
    # Reddit writes the id of submission `abc` as `t3_abc` in its comments.
    groups = parse_ids(table, "group").str.removeprefix("t3_")
    if "id" not in table:
        return groups
    post_ids = table.cells["id"].str.removeprefix("t3_")
    return groups.mask(groups.eq("") & post_ids.isin(groups), post_ids)


def parse_targets(table: Table) -> pd.Series:
    return table.cells["target"].str.normalize("NFC")


def parse_numbers(table: Table, role: str, is_integer: bool = False) -> pd.Series:
    """Parse non-negative numbers with either decimal mark. Missing values become NaN.

    With `is_integer`, a mark before three digits is always a thousands separator.
    """
    column = table.cells[role]
    codes, unique_values = pd.factorize(column)
    numbers = unique_values.str.normalize("NFKC").str.replace(r"[ '](\d{3})", r"\1", regex=True)

    def expand_to_rows(values: pd.Index | np.ndarray) -> pd.Series:
        return pd.Series(np.asarray(values)[codes], column.index)

    def match_thousands(mark: str) -> np.ndarray:
        return np.asarray(numbers.str.fullmatch(rf"[1-9]\d{{0,2}}(?:{mark}\d{{3}})+"))

    def is_decimal_mark(mark: str) -> bool:
        return (numbers.str.fullmatch(rf".*{mark}\d+") & ~match_thousands(mark)).any()

    has_comma_groups = match_thousands(",")
    has_point_groups = match_thousands(r"\.")
    if is_integer or is_decimal_mark(r"\."):
        numbers = numbers.where(~has_comma_groups, numbers.str.replace(",", ""))
    elif not is_decimal_mark(","):
        reason = "could be thousands or a decimal. Write 1234 or 1.234."
        table.reject_invalid_cells(role, expand_to_rows(has_comma_groups), reason)
    if is_integer or is_decimal_mark(","):
        numbers = numbers.where(~has_point_groups, numbers.str.replace(".", ""))
    # If a number has both marks, the first is the thousands separator.
    numbers = numbers.str.replace(r"^(\d{1,3})(?:\.(\d{3},)|,(\d{3}\.))", r"\1\2\3", regex=True)
    parsed = pd.to_numeric(numbers.str.replace(",", "."), errors="coerce").to_numpy(np.float64)
    is_in_range = (parsed >= 0) & (parsed <= np.finfo(np.float32).max)
    is_invalid = expand_to_rows(~(is_in_range | unique_values.isin(MISSING_VALUES)))
    table.reject_invalid_cells(role, is_invalid, "is not a number of zero or more. Correct it.")
    return expand_to_rows(parsed)


def parse_emoji(table: Table) -> pd.Series:
    """Return space-separated symbols, from a Python-style list or `symbol---->name:--:...`."""
    return table.cells["bio_emoji"].str.normalize("NFC").map(_extract_symbols).astype("str")


def _parse_complete_ids(table: Table) -> pd.Series:
    column = parse_ids(table, "id")
    if column.ne("").any():
        table.reject_invalid_cells("id", column.eq(""), "is missing. Give every row an id.")
    return column


def _are_rounded_floats(long_ids: Sequence[str]) -> bool:
    """Return whether `long_ids` all have only the 15 to 17 significant digits of a float."""
    return len(long_ids) >= _MIN_ROUNDED_IDS and all(
        text.endswith("000") or Decimal(repr(float(text))) == Decimal(text) for text in long_ids
    )


def _extract_symbols(cell: str) -> str:
    if cell in MISSING_VALUES:
        return ""
    cell = re.sub(r"(?s)---->.*?(?::--:|$)", " ", VARIATION_SELECTORS.sub("", cell))
    return " ".join(re.sub(r""":--:|[\[\]'",;]""", " ", cell).split())
