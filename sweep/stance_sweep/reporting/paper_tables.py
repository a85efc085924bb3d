"""The paper's Tables 1 and 2, formatted for display."""

from typing import TYPE_CHECKING

from stance_sweep.reporting.tables import ResultTable

if TYPE_CHECKING:
    from stance_sweep.workflows.paper import PaperTable

_HEADER = ["system", "Eval accuracy", "Eval f-avg", "T%80", "T%100"]


def build_paper_table(table: PaperTable) -> ResultTable:
    """Format `table`. The test columns are omitted if the data has no test labels."""
    rows = []
    for row in table.rows:
        scores = (row.eval_accuracy, row.eval_f_avg, row.test_80, row.test_100)
        name = f"{row.system} *" if row.stand_in else row.system
        rows.append([name, *(f"{score:.3f}" for score in scores if score is not None)])
    return ResultTable(table.title, _HEADER[: len(rows[0])], rows, table.notes)
