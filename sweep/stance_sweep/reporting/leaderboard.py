"""The leaderboard as a table, and as CSV."""

import csv
import io
from collections.abc import Sequence

from stance_sweep.analysis.leaderboard import Leaderboard, RankedTrial, SeedStatistics
from stance_sweep.core.formatting import escape_formula
from stance_sweep.core.records import Trial
from stance_sweep.reporting.study_status import list_study_warnings
from stance_sweep.reporting.tables import ResultTable, format_value

# The trials of one configuration, one for each seed.
type _SeedGroup = Sequence[RankedTrial]

# The value of one of these hyperparameters is clear without its name.
_UNNAMED_HYPERPARAMETERS = ("head", "embedding", "encoder")


def describe_trial(trial: Trial, hyperparameters: Sequence[str]) -> str:
    """Summarize the values in `trial` of those `hyperparameters` that are enabled."""
    config = trial.config
    parts = []
    blocks = []
    for name in filter(config.is_enabled, hyperparameters):
        if name.startswith("use_"):
            blocks.append(name.removeprefix("use_"))
        elif name in _UNNAMED_HYPERPARAMETERS:
            parts.append(config[name])
        elif config[name] is True:
            parts.append(name)
        else:
            parts.append(f"{name}={format_value(config[name])}")
    if blocks:
        parts.append(f"[{', '.join(blocks)}]")
    return " ".join(parts)


def describe_ranking(leaderboard: Leaderboard) -> str:
    """Say which scores order the `leaderboard`."""
    record = leaderboard.record
    if leaderboard.selection is None:
        return (
            f"Ranked by {record.metric.title} on the validation rows, where the best scores are "
            "biased upward."
        )
    rows = "the dev file's rows" if leaderboard.selection.ranked_by_dev else "all labelled rows"
    return (
        f"Ranked by {record.metric.title} on {rows}, cross-validated{record.grouping_suffix}. "
        "Trials that were not cross-validated follow, by their validation scores."
    )


def build_leaderboard_table(leaderboard: Leaderboard, row_count: int | None) -> ResultTable:
    """Return a row for each of the best `row_count` configurations, or for all if it is None."""
    groups = leaderboard.trials_by_config[:row_count]
    trials = [group[0].trial for group in groups]
    has_several_seeds = any(len(group) > 1 for group in groups)
    values = {
        name: {trial.config[name] for trial in trials if name in trial.config.params}
        for name in leaderboard.record.varying
        if name != "seed"
    }
    differing = [name for name in values if len(values[name]) > 1]
    validation_cells = list(map(_format_validation_score, groups))
    columns = {
        "trial": list(map(_format_trial_numbers, groups)),
        "seeds": [str(len(group)) for group in groups] if has_several_seeds else [],
        "cross-validated": list(map(_format_cross_validated_score, groups)),
        "validation": validation_cells,
        "ensemble weight": list(map(_format_ensemble_weight, groups)),
        "hyperparameters that differ [blocks]": [
            describe_trial(trial, differing) for trial in trials
        ],
    }
    notes = [describe_ranking(leaderboard), *_describe_significance(groups)]
    if has_several_seeds:
        notes.append("A configuration with several seeds shows their mean ± standard deviation.")
    if any(cell.endswith("*") for cell in validation_cells):
        notes.append("* Screened: a low-fidelity score, from shortened or shared training.")
    common = [
        f"{name} = {format_value(*values[name])}"
        for name in values
        if len(values[name]) == 1 and all(name in trial.config.params for trial in trials)
    ]
    if common and len(trials) > 1:
        notes.append(f"All {len(trials):,} share: {', '.join(common)}.")
    return ResultTable.from_columns(
        f"Best trials on {leaderboard.record.data_title}",
        {heading: cells for heading, cells in columns.items() if any(cells)},
        notes + list_study_warnings(leaderboard),
    )


def format_trials_csv(ranked_trials: Sequence[RankedTrial]) -> str:
    rows = [entry.to_row() for entry in ranked_trials]
    buffer = io.StringIO()
    column_names = list(dict.fromkeys(name for row in rows for name in row))
    writer = csv.DictWriter(buffer, column_names, lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: escape_formula(value) for name, value in row.items()} for row in rows)
    return buffer.getvalue()


def _format_trial_numbers(group: _SeedGroup) -> str:
    return ", ".join(map(str, sorted(entry.trial.number for entry in group)))


def _format_mean_score(scores: Sequence[float]) -> str:
    statistics = SeedStatistics.from_scores(scores)
    if statistics.count == 1:
        return f"{statistics.mean:.3f}"
    return f"{statistics.mean:.3f} ± {statistics.sd:.3f}"


def _format_cross_validated_score(group: _SeedGroup) -> str:
    if not (scores := [entry.score for entry in group if entry.confirmed]):
        return ""
    cell = _format_mean_score(scores)
    return cell if len(scores) == len(group) else f"{cell} ({len(scores)} of {len(group)})"


def _format_validation_score(group: _SeedGroup) -> str:
    """Format the mean over all seeds of `group`, unless they are all cross-validated."""
    if all(entry.confirmed for entry in group):
        return ""
    cell = _format_mean_score([entry.trial.score for entry in group])
    return f"{cell}*" if any(entry.trial.screened for entry in group) else cell


def _format_ensemble_weight(group: _SeedGroup) -> str:
    weight = sum(entry.confirmed.weight for entry in group if entry.confirmed)
    return f"{weight:.0%}" if weight else ""


def _describe_significance(groups: Sequence[_SeedGroup]) -> list[str]:
    """Say which of the cross-validated `groups` are significantly worse than the first."""
    if not (others := [group for group in groups[1:] if group[0].confirmed]):
        return []
    worse = [
        _format_trial_numbers(group)
        for group in others
        if not any(entry.confirmed and entry.confirmed.tied for entry in group)
    ]
    if worse:
        return [f"Significantly worse than the first, over rows and seeds: {', '.join(worse)}."]
    return ["No cross-validated trial is significantly worse than the first."]
