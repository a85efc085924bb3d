"""The DataFrame that `shares` returns, as JSON, as tables and as a plot."""

import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from stance_sweep.analysis.quantifier import CORRECTED
from stance_sweep.analysis.scoring import ALL_GROUPS, BLANK_GROUP
from stance_sweep.core.errors import UserError
from stance_sweep.core.formatting import escape_line
from stance_sweep.core.output_files import OutputFile
from stance_sweep.reporting.tables import ResultTable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

_IMAGE_SUFFIXES = (".svg", ".png", ".pdf")
_MAX_TICKS = 12
_MAX_LABEL_WIDTH = 28


def to_dict(prevalence: pd.DataFrame) -> dict[str, Any]:
    """Return the document of `shares --json`."""
    attrs = prevalence.attrs
    keys = ("method", "label_shift_p_value", "posts_without_text", "per", "notes")
    document = _serialize_group(_get_overall_rows(prevalence)) | {key: attrs[key] for key in keys}
    if attrs["by"]:
        document["by_columns"] = attrs["by_columns"]
        document["by"] = {
            group: _serialize_group(rows) | {"values": _get_group_values(rows, attrs)}
            for group, rows in prevalence.groupby("group", sort=False)
        }
    return document


def build_prevalence_tables(prevalence: pd.DataFrame) -> list[ResultTable]:
    """Return the overall table, then any by group. The last one has the notes."""
    tables = [_build_overall_table(prevalence)]
    if prevalence.attrs["by"]:
        tables.append(_build_groups_table(prevalence))
    tables[-1].notes.extend(prevalence.attrs["notes"])
    return tables


def require_image_suffix(path: Path) -> None:
    if path.suffix.lower() not in _IMAGE_SUFFIXES:
        raise UserError(f"{path} has no supported plot suffix. Use {' or '.join(_IMAGE_SUFFIXES)}.")


def write_plot(prevalence: pd.DataFrame, output: OutputFile) -> None:
    """Plot `prevalence` as a time series if its groups are months, and otherwise as a dot plot."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure
    from matplotlib.ticker import PercentFormatter

    groups = prevalence["group"]
    months = pd.to_datetime(groups, format="%Y-%m", errors="coerce")
    is_time_series = months.nunique() > 1 and (months.notna() | groups.fillna("").eq("")).all()
    height = 3.6
    if not is_time_series:
        height = min(1.4 + 0.14 * len(prevalence) + 0.1 * groups.nunique(dropna=False), 60)
    unit = prevalence.attrs["per"]
    if prevalence.attrs["method"] == CORRECTED:
        axis_label = f"prevalence among {unit}s\nwith 95% interval"
    else:
        axis_label = f"classify-and-count among {unit}s\n(not corrected), with range"
    with rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure((6.4, height), layout="constrained")
        axes = figure.add_subplot()
        if is_time_series:
            lines = _plot_time_series(axes, prevalence, months)
            value_axis: Any = axes.yaxis
        else:
            lines = _plot_groups(axes, prevalence)
            value_axis = axes.xaxis
        value_axis.set_label_text(axis_label)
        value_axis.set_major_formatter(PercentFormatter(1))
        axes.spines[["top", "right"]].set_visible(False)
        class_names = list(map(escape_line, prevalence["class"].unique()))
        figure.legend(lines, class_names, loc="outside upper center", ncols=4, frameon=False)
        with output.open() as file:
            figure.savefig(file.buffer, format=output.path.suffix.lower()[1:], dpi=200)


def _serialize_group(rows: pd.DataFrame) -> dict[str, Any]:
    by_class = rows.set_index("class")
    return {
        "shares": by_class["share"].to_dict(),
        "intervals": by_class[["low", "high"]].T.to_dict("list"),
        "counted": by_class["counted"].to_dict(),
        "corrected": by_class["corrected"].dropna().to_dict(),
        "posts": int(rows["posts"].iloc[0]),
        "authors": int(rows["authors"].iloc[0]),
    }


def _build_overall_table(prevalence: pd.DataFrame) -> ResultTable:
    attrs = prevalence.attrs
    overall = _get_overall_rows(prevalence)
    posts = f"{overall['posts'].iloc[0]:,} posts"
    authors = f"{overall['authors'].iloc[0]:,} authors"
    if attrs["per"] == "author":
        population = f"{authors}, from {posts}"
    elif attrs["has_authors"]:
        population = f"{posts} by {authors}"
    else:
        population = posts
    if attrs["method"] == CORRECTED:
        header = ["class", "prevalence", "95% interval", "classify-and-count"]
        alternative_column = "counted"
    else:
        header = ["class", "classify-and-count", "range", "corrected (not valid)"]
        alternative_column = "corrected"
    rows = [
        [
            row["class"],
            f"{row['share']:.1%}",
            f"{row['low']:.1%} to {row['high']:.1%}",
            "" if pd.isna(row[alternative_column]) else f"{row[alternative_column]:.1%}",
        ]
        for row in overall.to_dict("records")
    ]
    return ResultTable(f"Class prevalence among {population}", header, rows)


def _build_groups_table(prevalence: pd.DataFrame) -> ResultTable:
    attrs = prevalence.attrs
    count_column = f"{attrs['per']}s"
    rows = [
        [
            _format_group_name(group, attrs),
            f"{group[count_column].iloc[0]:,}",
            *(f"{row.share:.1%} ({row.low:.0%} to {row.high:.0%})" for row in group.itertuples()),
        ]
        for _, group in prevalence.groupby("group", sort=False)
    ]
    is_corrected = attrs["method"] == CORRECTED
    subtitle = "with 95% intervals" if is_corrected else "classify-and-count with ranges"
    header = [attrs["by"], count_column, *_get_overall_rows(prevalence)["class"]]
    return ResultTable(f"By {attrs['by']}, {subtitle}", header, rows)


def _plot_time_series(axes: Axes, prevalence: pd.DataFrame, months: pd.Series) -> list[Line2D]:
    """Draw a line with a band for each class. `months` is aligned with `prevalence`."""
    lines = []
    for _, rows in prevalence[months.notna()].groupby("class", sort=False):
        [line] = axes.plot(months[rows.index], rows["share"], "o-", markersize=3)
        style: Any = {"color": line.get_color(), "alpha": 0.18, "linewidth": 0}
        axes.fill_between(months[rows.index], rows["low"], rows["high"], **style)
        lines.append(line)
    step = 1 + prevalence["group"].nunique(dropna=False) // _MAX_TICKS
    ticks = months.dropna().drop_duplicates().iloc[::step]
    axes.set_xticks(ticks, ticks.dt.strftime("%Y-%m"), rotation=45, ha="right")
    axes.set_ylim(0, 1)
    return lines


def _plot_groups(axes: Axes, prevalence: pd.DataFrame) -> list[Line2D]:
    """Draw a dot with an error bar for each class, overall and in each group."""
    class_count = prevalence["class"].nunique()
    lines = []
    for class_index, (_, rows) in enumerate(prevalence.groupby("class", sort=False)):
        offset = 0.7 * ((class_index + 0.5) / class_count - 0.5)
        positions = [group_index + offset for group_index in range(len(rows))]
        [line] = axes.plot(rows["share"], positions, "o", markersize=4)
        axes.hlines(positions, rows["low"], rows["high"], line.get_color())
        lines.append(line)
    labels = [ALL_GROUPS]
    for _, rows in prevalence.groupby("group", sort=False):
        name = _format_group_name(rows, prevalence.attrs)
        labels.append(textwrap.fill(name, _MAX_LABEL_WIDTH, max_lines=2, placeholder="..."))
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlim=(0, 1), ylim=(len(labels) - 0.5, -0.5))
    return lines


def _get_overall_rows(prevalence: pd.DataFrame) -> pd.DataFrame:
    return prevalence[prevalence["group"].isna()]


def _get_group_values(rows: pd.DataFrame, attrs: dict[Any, Any]) -> list[str]:
    """Return the value in each `by` column of the group that has these `rows`."""
    columns = [f"by_{name}" for name in attrs["by_columns"]]
    return rows.iloc[0][columns if len(columns) > 1 else ["group"]].tolist()


def _format_group_name(rows: pd.DataFrame, attrs: dict[Any, Any]) -> str:
    values = _get_group_values(rows, attrs)
    return " / ".join(escape_line(value) or BLANK_GROUP for value in values)
