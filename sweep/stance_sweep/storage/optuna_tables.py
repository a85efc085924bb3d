"""Mirroring the sweep tables into Optuna's, for `optuna.load_study` and the dashboard.

Optuna creates the schema and the study. Trials are written here in SQL, in the same transaction:
Optuna's own calls commit once for each value, so a kill could leave half a trial, and they cannot
replace a validation score with the cross-validated one.
"""

import json
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import TYPE_CHECKING, Any

from sqlalchemy import (
    Column,
    Connection,
    DateTime,
    Integer,
    MetaData,
    Table,
    TableClause,
    bindparam,
    column,
    delete,
    insert,
    select,
    table,
)
from sqlalchemy.exc import SQLAlchemyError

from stance_sweep.core.errors import UserError
from stance_sweep.storage.database import Database
from stance_sweep.storage.sqlite_files import build_url

if TYPE_CHECKING:
    from optuna.trial import FrozenTrial

# The Alembic revision that the SQL below is written for.
SCHEMA_REVISION = "v3.2.0.a"
# The study attribute that links Optuna's study to the sweep tables. A rename copies it.
ID_ATTRIBUTE = "stance_sweep_id"
_CONSTRAINTS = "constraints"
# By hyperparameter: the value's internal representation, and its distribution as JSON.
OptunaParams = Mapping[str, tuple[float, str]]


def _declare_trial_table(name: str, *columns: str) -> TableClause:
    return table(name, column("trial_id"), *map(column, columns))


STUDIES = table("studies", column("study_id"), column("study_name"))
# With its key declared, an insert gives the new id without RETURNING, which needs SQLite 3.35.
_TRIALS = Table(
    "trials",
    MetaData(),
    Column("trial_id", Integer, primary_key=True),
    *map(Column, ("number", "study_id", "state")),
    Column("datetime_start", DateTime),
    Column("datetime_complete", DateTime),
)
_PARAMS = _declare_trial_table("trial_params", "param_name", "param_value", "distribution_json")
_VALUES = _declare_trial_table("trial_values", "objective", "value", "value_type")
_CURVES = _declare_trial_table(
    "trial_intermediate_values", "step", "intermediate_value", "intermediate_value_type"
)
_ATTRIBUTES = _declare_trial_table("trial_user_attributes", "key", "value_json")
_SYSTEM_ATTRIBUTES = _declare_trial_table("trial_system_attributes", "key", "value_json")
_STUDY_ATTRIBUTES = table("study_user_attributes", *map(column, ("study_id", "key", "value_json")))


@contextmanager
def open_storage(database: Database, subclass: type | None = None) -> Iterator[Any]:
    """Open `database` as an RDBStorage or `subclass`, which creates Optuna's tables."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    options = {"connect_args": database.connect_args, "pool_pre_ping": True}
    # Reject the dashboard's writes to the copy of a read-only database, which would be lost.
    address = (
        build_url(database.file, "ro") if database.file and database.read_only else database.url
    )
    url = address.render_as_string(hide_password=False)
    try:
        storage = (subclass or optuna.storages.RDBStorage)(url, engine_kwargs=options)
        try:
            yield storage
        finally:
            storage.remove_session()
            storage.engine.dispose()
    except (SQLAlchemyError, optuna.exceptions.StorageInternalError, RuntimeError) as error:
        wrapped = isinstance(error, optuna.exceptions.StorageInternalError) and error.__cause__
        raise database.convert_error(wrapped if isinstance(wrapped, Exception) else error) from None


def create_study(database: Database, name: str, metric_name: str, description: str) -> None:
    import optuna
    from optuna_dashboard import save_note

    with open_storage(database) as storage:
        database.run_transaction(require_known_schema)
        study = optuna.create_study(
            storage=storage, study_name=name, direction="maximize", load_if_exists=True
        )
        if storage.get_n_trials(storage.get_study_id_from_name(name)):
            raise UserError(f"another program made the study {name!r}. Choose another --study.")
        with warnings.catch_warnings(action="ignore"):  # metric names are marked experimental
            study.set_metric_names([metric_name])
        save_note(study, description)


def require_known_schema(connection: Connection) -> None:
    revision = connection.scalar(
        select(column("version_num")).select_from(table("alembic_version"))
    )
    if revision != SCHEMA_REVISION:
        raise UserError(
            f"the database has Optuna's schema {revision}, but this release writes "
            f"{SCHEMA_REVISION}. Upgrade stance-sweep, or use another --workspace or --db."
        )


def get_study_attribute(connection: Connection, key: str) -> dict[str, Any]:
    """Return the user attribute `key` by study name, oldest study first."""
    query = select(STUDIES.c.study_name, _STUDY_ATTRIBUTES.c.value_json).where(
        STUDIES.c.study_id == _STUDY_ATTRIBUTES.c.study_id, _STUDY_ATTRIBUTES.c.key == key
    )
    rows = connection.execute(query.order_by(STUDIES.c.study_id))
    return {name: json.loads(value) for name, value in rows}


def set_study_attributes(connection: Connection, study_id: int | None, values: Mapping) -> None:
    for key, value in values.items():
        row_key = {"study_id": study_id, "key": key}
        row = {"value_json": json.dumps(value)}
        if not connection.execute(_STUDY_ATTRIBUTES.update().filter_by(**row_key), row).rowcount:
            connection.execute(insert(_STUDY_ATTRIBUTES), row_key | row)


def get_trial_values(connection: Connection, study_id: int | None) -> dict[int, float]:
    """Return the values of the complete trials, by trial number."""
    query = select(_TRIALS.c.number, _VALUES.c.value).where(
        _VALUES.c.trial_id == _TRIALS.c.trial_id, _TRIALS.c.study_id == study_id
    )
    return dict(connection.execute(query).all())


def get_study_id(connection: Connection, name: str) -> int | None:
    return connection.scalar(select(STUDIES.c.study_id).where(STUDIES.c.study_name == name))


def get_trial_ids(connection: Connection, study_id: int | None) -> dict[int, int]:
    """Return Optuna's trial ids, by trial number."""
    query = select(_TRIALS.c.number, _TRIALS.c.trial_id).where(_TRIALS.c.study_id == study_id)
    return dict(connection.execute(query).all())


def add_trial(
    connection: Connection, study_id: int | None, number: int, params: OptunaParams
) -> int:
    """Insert a WAITING trial, and return its id."""
    row = {"number": number, "study_id": study_id, "state": "WAITING"}
    primary_key = connection.execute(insert(_TRIALS), row).inserted_primary_key
    assert primary_key
    [trial_id] = primary_key
    _insert_rows(connection, _PARAMS, trial_id, _to_param_rows(params))
    return trial_id


def replace_params(connection: Connection, trial_id: int, params: OptunaParams) -> None:
    _replace_rows(connection, _PARAMS, trial_id, _to_param_rows(params))


def set_state(connection: Connection, trial_id: int, state: str, seconds: float = 0) -> None:
    """Set the trial's `state`, and its start time to `seconds` ago."""
    now = datetime.now(UTC).replace(tzinfo=None)  # Optuna stores naive UTC times
    row = {
        "state": state,
        "datetime_start": None if state == "WAITING" else now - timedelta(seconds=seconds),
        "datetime_complete": now if state in ("COMPLETE", "FAIL") else None,
    }
    connection.execute(_TRIALS.update().where(_TRIALS.c.trial_id == trial_id), row)


def write_result(
    connection: Connection, trial_id: int, value: float | None, attributes: Mapping[str, Any]
) -> None:
    value_rows = [] if value is None else [{"objective": 0, "value": value, "value_type": "FINITE"}]
    _replace_rows(connection, _VALUES, trial_id, value_rows)
    rows = [{"key": key, "value_json": json.dumps(item)} for key, item in attributes.items()]
    _replace_rows(connection, _ATTRIBUTES, trial_id, rows)


def write_curve(connection: Connection, trial_id: int, learning_curve: Sequence[float]) -> None:
    rows = [
        {"step": epoch, "intermediate_value": round(score, 4), "intermediate_value_type": "FINITE"}
        for epoch, score in enumerate(learning_curve, 1)
    ]
    _replace_rows(connection, _CURVES, trial_id, rows)


def set_feasibility(connection: Connection, feasible: Mapping[int, bool]) -> None:
    """Set a constraint for each trial id in `feasible`. `best_trial` skips infeasible trials."""
    if not feasible:
        return
    delete_constraint = delete(_SYSTEM_ATTRIBUTES).where(
        _SYSTEM_ATTRIBUTES.c.trial_id == bindparam("id"), _SYSTEM_ATTRIBUTES.c.key == _CONSTRAINTS
    )
    connection.execute(delete_constraint, [{"id": trial_id} for trial_id in feasible])
    rows = [
        {
            "trial_id": trial_id,
            "key": _CONSTRAINTS,
            "value_json": json.dumps([0.0 if is_feasible else 1.0]),
        }
        for trial_id, is_feasible in feasible.items()
    ]
    connection.execute(insert(_SYSTEM_ATTRIBUTES), rows)


def read_frozen_trials(connection: Connection, study_id: int) -> list[FrozenTrial]:
    """Return what `RDBStorage.get_all_trials` would for a study written here, in six queries."""
    from optuna.distributions import json_to_distribution
    from optuna.trial import FrozenTrial, TrialState

    # Trials first: one that finishes between the queries then appears as still running.
    query = select(_TRIALS).where(_TRIALS.c.study_id == study_id).order_by(_TRIALS.c.number)
    trial_rows = connection.execute(query).all()
    params, values, curves, user_attributes, system_attributes = (
        _read_rows_by_trial(connection, trial_table, study_id)
        for trial_table in (_PARAMS, _VALUES, _CURVES, _ATTRIBUTES, _SYSTEM_ATTRIBUTES)
    )
    parse_distribution = cache(json_to_distribution)
    trials = []
    for trial_id, number, _, state, start_time, end_time in trial_rows:
        distributions = {name: parse_distribution(text) for name, _, text in params[trial_id]}
        value = None
        if state == "COMPLETE":
            [(_, value, _)] = values[trial_id]
        trials.append(
            FrozenTrial(
                number=number,
                state=TrialState[state],
                value=value,
                datetime_start=_to_local_time(start_time),
                datetime_complete=_to_local_time(end_time),
                params={
                    name: distributions[name].to_external_repr(internal_value)
                    for name, internal_value, _ in params[trial_id]
                },
                distributions=distributions,
                user_attrs={key: json.loads(text) for key, text in user_attributes[trial_id]},
                system_attrs={key: json.loads(text) for key, text in system_attributes[trial_id]},
                intermediate_values={epoch: score for epoch, score, _ in curves[trial_id]},
                trial_id=trial_id,
            )
        )
    return trials


def _read_rows_by_trial(
    connection: Connection, trial_table: TableClause, study_id: int
) -> dict[int, list[tuple]]:
    """Return the study's rows of `trial_table`, without their first column, by trial id."""
    joined = trial_table.join(_TRIALS, trial_table.c.trial_id == _TRIALS.c.trial_id)
    query = select(trial_table).select_from(joined).where(_TRIALS.c.study_id == study_id)
    rows = defaultdict(list)
    for row in connection.execute(query).all():
        rows[row[0]].append(row[1:])
    return rows


def _to_local_time(utc_time: datetime | None) -> datetime | None:
    return utc_time and utc_time.replace(tzinfo=UTC).astimezone().replace(tzinfo=None)


def _to_param_rows(params: OptunaParams) -> list[dict[str, Any]]:
    return [
        {"param_name": name, "param_value": value, "distribution_json": distribution}
        for name, (value, distribution) in params.items()
    ]


def _replace_rows(
    connection: Connection, trial_table: TableClause, trial_id: int, rows: list[dict[str, Any]]
) -> None:
    connection.execute(delete(trial_table).where(trial_table.c.trial_id == trial_id))
    _insert_rows(connection, trial_table, trial_id, rows)


def _insert_rows(
    connection: Connection, trial_table: TableClause, trial_id: int, rows: list[dict[str, Any]]
) -> None:
    if rows:
        connection.execute(insert(trial_table), [{"trial_id": trial_id, **row} for row in rows])
