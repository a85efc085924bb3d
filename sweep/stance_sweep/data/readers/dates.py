"""Parse timestamps. Those with a UTC offset are converted to UTC; the others are unchanged."""

import re
import warnings

import pandas as pd

from stance_sweep.core.errors import UserError
from stance_sweep.data.readers.problems import MANIFEST_NAME
from stance_sweep.data.readers.schema import MISSING_VALUES
from stance_sweep.data.readers.table import Table

DATETIME_DTYPE = "datetime64[us]"

_TWITTER_FORMAT = "%a %b %d %H:%M:%S %z %Y"
_DAY_AND_MONTH = r"^(\d{1,2})[-/.](\d{1,2})[-/.](\d{4}|\d{2})\b,?(.*)$"
_FORMAT_HINT = (
    f"Write 2019-11-20 14:00:00, or give the format in {MANIFEST_NAME}, such as: "
    'date_format = "%d/%m/%Y %H:%M"'
)


def parse_dates(table: Table) -> pd.Series:
    """Parse `created_at`, giving each cell to the first parser that accepts it."""
    column = table.cells["created_at"]
    values = column[~column.isin(MISSING_VALUES)]
    parsed = pd.Series(pd.NaT, values.index, DATETIME_DTYPE)
    if table.manifest.date_format:
        parsed = _parse_with_format(values, table.manifest.date_format)
    for parser in (
        _parse_iso_dates,
        _parse_twitter_dates,
        _parse_unix_timestamps,
        _parse_unambiguous_dates,
    ):
        parsed = parsed.fillna(parser(values[parsed.isna()]))
    if not table.manifest.date_format:
        parsed = parsed.fillna(_parse_day_and_month(table, values[parsed.isna()]))
    reason = f"is not a date in a known format. {_FORMAT_HINT}"
    table.reject_invalid_cells("created_at", parsed.isna(), reason)
    return parsed.reindex(column.index)


def _parse_with_format(values: pd.Series, date_format: str) -> pd.Series:
    values = values[~values.isin(["now", "today"])]  # pandas would return the current time
    try:
        with warnings.catch_warnings(action="ignore"):
            parsed = pd.to_datetime(values, format=date_format, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise UserError(
            f"{MANIFEST_NAME}: date_format {date_format!r}: {error}. {_FORMAT_HINT}"
        ) from None
    return parsed.dt.tz_localize(None).astype(DATETIME_DTYPE)


def _parse_iso_dates(values: pd.Series) -> pd.Series:
    return _parse_with_format(values[values.str.match(r"\d{4}[-/.]\d|\d{8}(?:T|$)")], "ISO8601")


def _parse_twitter_dates(values: pd.Series) -> pd.Series:
    return _parse_with_format(values, _TWITTER_FORMAT)


def _parse_unix_timestamps(values: pd.Series) -> pd.Series:
    """Parse seconds or milliseconds since 1970."""
    seconds = values[values.str.fullmatch(r"[0-9]{10}(?:[0-9]{3}|\.[0-9]+)?")].str.slice(0, 10)
    return pd.to_datetime(seconds.astype("int64"), unit="s").astype(DATETIME_DTYPE)


def _parse_unambiguous_dates(values: pd.Series) -> pd.Series:
    """Parse the `values` that start with the year or name the month."""
    has_month_name = values.str.contains("(?i)jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec")
    has_year = values.str.contains(r"\d{4}")
    is_unambiguous = values.str.match(r"\d{4}[-/.]\d") | (has_month_name & has_year)
    return _parse_with_format(values[is_unambiguous], "mixed")


def _parse_day_and_month(table: Table, values: pd.Series) -> pd.Series:
    """Parse dates such as 20/11/2019, inferring the order from numbers above 12."""
    fields = values.str.extract(_DAY_AND_MONTH).dropna()
    first, second, year, time = (fields[index] for index in range(4))
    is_day_first = (first.astype("int64") > 12).any()
    is_month_first = (second.astype("int64") > 12).any()
    if is_day_first == is_month_first:
        reason = f"could be day first or month first. {_FORMAT_HINT}"
        table.reject_invalid_cells("created_at", first != second, reason)
    day, month = (first, second) if is_day_first else (second, first)
    year = year.where(year.str.len() == 4, "20" + year)
    return _parse_with_format(year + "-" + month + "-" + day + time, "mixed")
