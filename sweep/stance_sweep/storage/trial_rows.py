"""Conversion between trials and the rows of sweep_trials."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, Row, select

from stance_sweep.core.records import Evaluation, Failure, Trial, TrialConfig
from stance_sweep.storage.schema import TRIALS


def apply_result(trial: Trial, result: Evaluation | Failure, screening_group: int) -> Trial:
    """Return `trial` with `result` in place of any earlier result."""
    if isinstance(result, Failure):
        return Trial(
            trial.number, "FAIL", trial.config, failure=result.reason, traceback=result.traceback
        )
    complete = Trial(
        trial.number,
        "COMPLETE",
        trial.config,
        score=result.score,
        scores=result.scores,
        best_epoch=result.best_epoch,
        seconds=result.seconds,
    )
    if not result.screened:
        return complete
    return replace(
        complete, screened=True, screened_score=result.score, screening_group=screening_group
    )


def to_result_columns(trial: Trial) -> dict[str, Any]:
    columns = {
        "state": trial.state,
        "scores": trial.scores,
        "best_epoch": trial.best_epoch,
        "seconds": trial.seconds,
        "screened": trial.screened,
        "screened_score": trial.screened_score,
        "screening_group": trial.screening_group,
        "failure": trial.failure,
        "traceback": trial.traceback,
    }
    metrics = {name: score for name, score in trial.scores.items() if name in TRIALS.c}
    return columns | metrics | {"score": trial.score if trial.scores else None}


def update_trial(
    connection: Connection, study_name: str, number: int, columns: Mapping[str, Any]
) -> None:
    connection.execute(TRIALS.update().filter_by(study=study_name, number=number), columns)


def read_trials(connection: Connection, study_name: str) -> list[Trial]:
    query = select(TRIALS).filter_by(study=study_name).order_by(TRIALS.c.number)
    return list(map(_from_row, connection.execute(query).all()))


def _from_row(row: Row) -> Trial:
    return Trial(
        number=row.number,
        state=row.state,
        config=TrialConfig(row.params),
        score=float("nan") if row.score is None else row.score,
        scores=row.scores or {},
        best_epoch=row.best_epoch,
        seconds=row.seconds,
        screened=row.screened,
        screened_score=row.screened_score,
        screening_group=row.screening_group,
        failure=row.failure,
        traceback=row.traceback,
    )
