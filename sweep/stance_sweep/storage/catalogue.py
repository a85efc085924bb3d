"""The studies in a database, after any renames and deletions made through Optuna."""

import json
import math
from contextlib import suppress
from typing import Any
from uuid import uuid4

from sqlalchemy import Connection, Text, cast, delete, select

from stance_sweep.storage import optuna_tables
from stance_sweep.storage.database import Database
from stance_sweep.storage.metadata import MetadataKey
from stance_sweep.storage.migrations.database import migrate_database
from stance_sweep.storage.schema import NOTES, STUDY_TABLES


def list_study_names(database: Database) -> list[str]:
    """Return the names by the start of their last run. Migrates `database` and applies renames."""
    if database.get_format_version() is None:
        return []
    migrate_database(database)
    if database.run_transaction(_find_renames):
        with database.lock_schema():
            database.run_transaction(_apply_renames)
    return database.run_transaction(_list_names_by_start_time)


def _list_names_by_start_time(connection: Connection) -> list[str]:
    start_times = _read_metadata_field(connection, MetadataKey.LAST_RUN, "started")
    return sorted(_map_optuna_names(connection), key=lambda name: start_times.get(name, math.inf))


def _read_metadata_field(connection: Connection, key: MetadataKey, field: str) -> dict[str, Any]:
    """Return `field` of the document `key` by study name, skipping corrupt documents."""
    query = select(NOTES.c.study, cast(NOTES.c.value, Text)).filter_by(name=key.value)
    values = {}
    for study_name, text in connection.execute(query).all():
        with suppress(ValueError, TypeError, KeyError):
            values[study_name] = json.loads(text)[field]
    return values


def _map_optuna_names(connection: Connection) -> dict[str, str]:
    """Map each name in the sweep tables to the study's name in Optuna, omitting deleted studies.

    Optuna renames by copying, which keeps the id attribute.
    """
    optuna_ids = optuna_tables.get_study_attribute(connection, optuna_tables.ID_ATTRIBUTE)
    # Reversed, so that an original takes precedence over its copies.
    names_by_id = {record_id: name for name, record_id in reversed(optuna_ids.items())}
    record_ids = _read_metadata_field(connection, MetadataKey.RECORD, "id")
    query = select(NOTES.c.study).filter_by(name=MetadataKey.RECORD.value)
    corrupt = {
        name: name
        for name in connection.scalars(query).all()
        if name in optuna_ids and name not in record_ids
    }
    return corrupt | {
        name: names_by_id[record_id]
        for name, record_id in record_ids.items()
        if record_id in names_by_id
    }


def _find_renames(connection: Connection) -> dict[str, str]:
    return {old: new for old, new in _map_optuna_names(connection).items() if old != new}


def _apply_renames(connection: Connection) -> None:
    renames = _find_renames(connection)
    # Two steps, since one study may have taken another's old name.
    temporary_names = {old: uuid4().hex for old in renames}
    for table in STUDY_TABLES:
        for old, temporary in temporary_names.items():
            connection.execute(table.update().filter_by(study=old).values(study=temporary))
        for old, temporary in temporary_names.items():
            new = renames[old]
            connection.execute(delete(table).filter_by(study=new))  # a deleted study's rows
            connection.execute(table.update().filter_by(study=temporary).values(study=new))
