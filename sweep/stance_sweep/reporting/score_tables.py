"""Scores and comparisons of systems as tables, with explanatory notes."""

from collections.abc import Iterator, Sequence

import numpy as np

from stance_sweep.analysis.scoring import ALL_GROUPS, ENSEMBLE_SYSTEM, Comparison, SystemScores
from stance_sweep.core.metrics import METRICS
from stance_sweep.ensemble.intervals import CONFIDENCE_LEVEL
from stance_sweep.reporting.class_table import build_classes_table
from stance_sweep.reporting.tables import ResultTable

_MAX_UNPREDICTED_CLASS_NOTES = 5


def build_score_tables(comparison: Comparison, single_table: bool = False) -> list[ResultTable]:
    """Return the overall table, then any by group. `single_table` keeps the most detailed one."""
    if single_table and comparison.by:
        return [build_groups_table(comparison)]
    if single_table or len(comparison.overall) > 1:
        overall_table = _build_systems_table(comparison)
    else:
        overall_table = _build_single_system_table(comparison)
    if not comparison.by:
        return [overall_table]
    overall_table.notes.clear()  # the table by group repeats them
    return [overall_table, build_groups_table(comparison)]


def build_groups_table(comparison: Comparison) -> ResultTable:
    """Return a row for each group of `comparison`, and a last one for all posts."""
    first, *others = comparison.overall
    metric_title = comparison.metric.title
    secondary_metrics = [] if others else _list_secondary_metrics(comparison)
    header = [str(comparison.by), "posts"]
    header += map(_format_system_name, comparison.overall) if others else [metric_title]
    header += [METRICS[name].title for name in secondary_metrics]
    for other in others:
        header += ["gain" if len(others) == 1 else f"gain over {other}", "p"]
    rows = [
        [
            value,
            f"{systems[first]['rows']:,}",
            *map(_format_score, systems.values()),
            *(f"{systems[first][name]:.3f}" for name in secondary_metrics),
            *(cell for other in others for cell in _format_test_cells(systems[other])),
        ]
        for value, systems in [*comparison.groups.items(), (ALL_GROUPS, comparison.overall)]
    ]
    notes = [_describe_columns(comparison)]
    if others and len(comparison.groups) > 1:
        test_count = len(comparison.groups) * len(others)
        notes.append(
            f"The groups' gains and p are corrected for {test_count:,} tests (Bonferroni)."
        )
    notes += _describe_significance(comparison)
    notes += _describe_unpredicted_classes(comparison)
    notes += comparison.notes
    return ResultTable(f"{metric_title} by {comparison.by}", header, rows, notes)


def _build_single_system_table(comparison: Comparison) -> ResultTable:
    [scores] = comparison.overall.values()
    metric_values = ", ".join(
        f"{metric.title} {scores[name]:.4f}" for name, metric in METRICS.items() if name in scores
    )
    title = f"{metric_values}, on {scores['rows']:,} rows"
    table = build_classes_table(title, scores["confusion"], comparison.metric)
    low, high = scores["interval"]
    table.notes.append(
        f"The 95% confidence interval of {comparison.metric.title} is {low:.3f} to {high:.3f}, "
        f"from resampling {comparison.group_type}s."
    )
    table.notes.extend(comparison.notes)
    return table


def _build_systems_table(comparison: Comparison) -> ResultTable:
    secondary_metrics = _list_secondary_metrics(comparison)
    header = ["system", comparison.metric.title]
    header += [METRICS[name].title for name in secondary_metrics]
    rows = [
        [
            _format_system_name(system),
            _format_score(scores),
            *(f"{scores[name]:.3f}" for name in secondary_metrics),
        ]
        for system, scores in comparison.overall.items()
    ]
    if len(rows) > 1:
        header += ["gain", "p"]
        for row, scores in zip(rows, comparison.overall.values(), strict=True):
            row += _format_test_cells(scores)
    post_count = next(iter(comparison.overall.values()))["rows"]
    notes = [_describe_columns(comparison), *_describe_significance(comparison), *comparison.notes]
    return ResultTable(f"Scores on {post_count:,} posts", header, rows, notes)


def _list_secondary_metrics(comparison: Comparison) -> list[str]:
    scores = next(iter(comparison.overall.values()))
    return [name for name in METRICS if name in scores and name != comparison.metric.name]


def _format_system_name(name: str) -> str:
    return "the selected ensemble" if name == ENSEMBLE_SYSTEM else name


def _format_score(scores: SystemScores) -> str:
    margin = _format_margin(scores["score"], scores["interval"], scores["units"])
    return f"{scores['score']:.3f}{margin}"


def _format_test_cells(scores: SystemScores) -> list[str]:
    """Return the cells for the gain and the p-value, which are empty for the first system."""
    if "gain" not in scores:
        return ["", ""]
    margin = _format_margin(scores["gain"], scores["gain_interval"], scores["units"])
    p_value = "<0.001" if scores["p_value"] < 0.001 else f"{scores['p_value']:.3f}"
    return [f"{scores['gain']:+.3f}{margin}", p_value if scores["units"] > 1 else ""]


def _format_margin(estimate: float, interval: Sequence[float], group_count: int) -> str:
    if group_count < 2:  # one resampling group gives no variance estimate
        return ""
    return f" ± {max(abs(bound - estimate) for bound in interval):.3f}"


def _describe_columns(comparison: Comparison) -> str:
    first, *others = map(_format_system_name, comparison.overall)
    sentences = [
        comparison.metric.definition,
        f"± gives the 95% confidence interval, from resampling {comparison.group_type}s.",
    ]
    if others:
        adjustment_text = f", corrected for {len(others)} comparisons" if len(others) > 1 else ""
        sentences.append(
            f"The gain is that of {first}, and p is from a two-sided paired bootstrap "
            f"test{adjustment_text}."
        )
    return " ".join(sentences)


def _describe_significance(comparison: Comparison) -> Iterator[str]:
    first, *others = comparison.overall
    first = _format_system_name(first)
    for other in others:
        scores = comparison.overall[other]
        if scores["p_value"] < 1 - CONFIDENCE_LEVEL:
            direction = "better" if scores["gain"] > 0 else "worse"
            yield f"Over all posts, {first} is {direction} than {other}."
        else:
            yield f"Over all posts, {first} does not differ significantly from {other}."


def _describe_unpredicted_classes(comparison: Comparison) -> list[str]:
    """Name the largest classes that the first system never predicts within a group."""
    first = next(iter(comparison.overall))
    class_names = comparison.metric.classes.names
    unpredicted = []
    for value, systems in comparison.groups.items():
        confusion = np.array(systems[first]["confusion"])
        for index in np.flatnonzero(confusion.any(1) & ~confusion.any(0)):
            unpredicted.append((confusion[index].sum(), value, class_names[index]))
    unpredicted.sort(reverse=True)
    return [
        f"For {value}, {_format_system_name(first)} never predicts {class_name}, the label of "
        f"{post_count:,} of its posts."
        for post_count, value, class_name in unpredicted[:_MAX_UNPREDICTED_CLASS_NOTES]
        if post_count > 1
    ]
