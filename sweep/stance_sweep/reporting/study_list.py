"""The studies of a workspace, one row each."""

from datetime import datetime
from typing import Any

from stance_sweep.analysis.leaderboard import Leaderboard
from stance_sweep.reporting.tables import ResultTable
from stance_sweep.storage.catalogue import list_study_names
from stance_sweep.storage.database import Database
from stance_sweep.storage.study import StudyStore
from stance_sweep.storage.workspace import Workspace, WorkspaceLike

# The heading of each key of `list_study_rows` that the table shows.
_HEADINGS = {
    "study": "study",
    "data": "data",
    "trials": "trials",
    "metric": "metric",
    "expected": "estimated test score",
    "baseline": "baseline",
    "last_run": "last run",
}


def list_study_rows(workspace: WorkspaceLike) -> list[dict[str, Any]]:
    """Return the entries of `studies --json` for `workspace`, the most recently run last."""
    database = Database(Workspace.from_location(workspace))
    return [
        _build_study_row(Leaderboard.from_store(StudyStore(database, name)))
        for name in list_study_names(database)
    ]


def build_studies_table(rows: list[dict[str, Any]]) -> ResultTable:
    """Format `rows`, from `list_study_rows`."""
    notes = ["Commands read the last study, unless --study names another."]
    if len(rows) > 1:
        notes.append("To test two against each other, run stance-sweep compare A B.")
    if incomplete := [row["study"] for row in rows if row["complete"] is False]:
        notes.append(f"Incomplete: {', '.join(incomplete)}. stance-sweep top says what is missing.")
    columns = {
        heading: [_format_cell(row[key]) for row in rows] for key, heading in _HEADINGS.items()
    }
    return ResultTable.from_columns("Studies", columns, notes)


def _build_study_row(leaderboard: Leaderboard) -> dict[str, Any]:
    record = leaderboard.record
    selection = leaderboard.selection
    return {
        "study": leaderboard.study_name,
        "data": record.data_title,
        "space": record.space_name,
        "trials": len(leaderboard.ranked_trials),
        "metric": record.metric_name,
        "expected": selection and selection.expected,
        "baseline": selection and selection.baseline,
        "verdict": selection and selection.verdict,
        "complete": selection and selection.complete,
        "last_run": datetime.fromtimestamp(leaderboard.run.start_time).isoformat(" ", "minutes"),
    }


def _format_cell(value: Any) -> str:
    if value is None:
        return ""
    return f"{value:.3f}" if isinstance(value, float) else str(value)
