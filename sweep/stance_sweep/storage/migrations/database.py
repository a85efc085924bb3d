"""Migrating a database of an earlier format in place, in one transaction."""

from contextlib import ExitStack
from functools import partial

from sqlalchemy import Connection, select

from stance_sweep.core.format_versions import STUDY_FORMAT
from stance_sweep.storage.database import Database
from stance_sweep.storage.migrations.format_1 import migrate_format_1
from stance_sweep.storage.migrations.format_2 import migrate_format_2
from stance_sweep.storage.schema import FORMAT, NOTES


def migrate_database(database: Database) -> None:
    if database.get_format_version() == STUDY_FORMAT:
        return
    with database.lock_schema(), ExitStack() as locks:
        version = database.get_format_version()  # another command may have migrated it meanwhile
        if version is not None and version < STUDY_FORMAT:
            # A run of an earlier release would fail on the migrated tables.
            for name in database.run_transaction(_list_stored_names):
                locks.enter_context(database.lock_study(name))
            database.run_transaction(partial(_migrate_from_version, version))


def _list_stored_names(connection: Connection) -> list[str]:
    return list(connection.scalars(select(NOTES.c.study).distinct()))


def _migrate_from_version(version: int, connection: Connection) -> None:
    # This comes first: SQLite's driver begins the transaction only at a change of rows.
    connection.execute(FORMAT.update().values(version=STUDY_FORMAT))
    if version == 1:
        migrate_format_1(connection)
    migrate_format_2(connection)
