"""Format 2 to 3: derive from the trials the work that each selection left unfinished."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, insert, select

from stance_sweep.core.records import Trial
from stance_sweep.ensemble.selected_ensemble import SelectedEnsemble
from stance_sweep.storage.schema import NOTES
from stance_sweep.storage.study_record import AUTO_SPACE_NAME, INPUTS_EXCLUDED_FROM_AUTO
from stance_sweep.storage.trial_rows import read_trials


def migrate_format_2(connection: Connection) -> None:
    query = select(NOTES.c.study).filter_by(name="confirmation")
    for study_name in connection.scalars(query).all():
        # A corrupt study must not keep the others from opening. Reading it reports the error.
        with suppress(ValueError, TypeError, KeyError, AttributeError):
            _migrate_selection(connection, study_name)


def _migrate_selection(connection: Connection, study_name: str) -> None:
    query = select(NOTES.c.name, NOTES.c.value).filter_by(study=study_name)
    metadata = dict(connection.execute(query).all())
    selection = metadata["confirmation"]
    unused_encoders = {}
    if minutes := selection.pop("minutes_for_pairs", None):
        unused_encoders["pair"] = _describe_work(
            "encoder",
            "There was no time for a pair encoder.",
            f"Repeat auto with --minutes {minutes} or more.",
        )
    unfinished = _list_unfinished_work(metadata, read_trials(connection, study_name))
    selection["unfinished"] = [*unused_encoders.values(), *unfinished]
    connection.execute(
        NOTES.update().filter_by(study=study_name, name="confirmation").values(value=selection)
    )
    connection.execute(
        insert(NOTES), {"study": study_name, "name": "unused_encoders", "value": unused_encoders}
    )


def _list_unfinished_work(
    metadata: dict[str, Any], trials: list[Trial]
) -> Iterator[dict[str, str]]:
    selection = metadata["confirmation"]
    if failed_count := sum(trial.state == "FAIL" for trial in trials):
        reason = f"{failed_count:,} of {len(trials):,} trials failed."
        yield _describe_work("failed_trials", reason, "stance-sweep status gives the causes.")
    if not metadata["record"]["space_name"].startswith(AUTO_SPACE_NAME):
        return
    if waiting_count := sum(not trial.is_finished for trial in trials):
        reason = f"{waiting_count:,} of {len(trials):,} trials have not run."
        yield _describe_work("trials", reason, "Repeat auto with a larger --minutes.")
    next_step = "Run stance-sweep confirm, then fit."
    if (missing_count := selection["trials_seen"] - len(selection["ranking"])) > 0:
        reason = f"{missing_count:,} complete trials were not cross-validated."
        yield _describe_work("candidates", reason, next_step)
    members = SelectedEnsemble.from_dict(selection["pick"]).members
    excluded_inputs = [
        name
        for name in INPUTS_EXCLUDED_FROM_AUTO
        if any(member.config.is_enabled(name) for member in members)
    ]
    if excluded_inputs:
        reason = (
            f"The selected ensemble reads {' and '.join(excluded_inputs)}, which auto no longer "
            "uses, so new posts may score much lower."
        )
        yield _describe_work("inputs", reason, next_step)


def _describe_work(kind: str, reason: str, next_step: str) -> dict[str, str]:
    return {"kind": kind, "reason": reason, "next_step": next_step}
