"""Connecting to SQLite or PostgreSQL: transactions, retries, the run lock and error conversion."""

import json
import re
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path
from uuid import uuid4

from filelock import BaseFileLock, FileLock, Timeout
from sqlalchemy import URL, Connection, create_engine, event, exc, func, inspect, make_url, select

from stance_sweep.core.arrays import compute_digest
from stance_sweep.core.errors import UserError, describe_missing_extra
from stance_sweep.core.format_versions import STUDY_FORMAT, require_supported_format
from stance_sweep.core.formatting import format_duration
from stance_sweep.storage import postgres_sessions, schema, sqlite_files
from stance_sweep.storage.workspace import Workspace, get_scratch_directory, is_read_only

RECONNECT_TIMEOUT_SECONDS = 300


def _parse_url(workspace: Workspace) -> URL:
    if workspace.db is None:
        return URL.create("sqlite", database=str(workspace.database_path))
    try:
        url = make_url(workspace.db)
    except exc.ArgumentError, ValueError:
        url = URL.create("unknown")
    if url.get_backend_name() in ("postgresql", "postgres"):
        # Part of such a password would be parsed as the host, and appear in errors.
        if re.search(r"[?@].*@", workspace.db):
            raise UserError("--db is ambiguous. In a password, write @ as %40 and ? as %3F.")
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return URL.create("sqlite", database=url.database)
    raise UserError("--db must look like sqlite:///study.db or postgresql://user@host/database.")


class Database:
    """One lazy connection to the database of `workspace`. `file` is None for PostgreSQL.

    For a `read_only` SQLite database, `file` is a temporary copy, because reading may need to
    write: the write-ahead log, a migration, or a rename made through Optuna.
    """

    def __init__(self, workspace: Workspace) -> None:
        self.url = _parse_url(workspace)
        self.workspace = Path(workspace.folder).absolute()
        is_file = self.url.get_backend_name() == "sqlite"
        self.file = Path(self.url.database or "") if is_file else None
        self._name = str(self.file or self.url.set(drivername="postgresql", query={}))
        self._has_connected = False
        self._session_name = f"stance-sweep {uuid4().hex}"
        self.read_only = bool(self.file and is_read_only(self.file))
        if self.file and self.read_only:
            original = self.file
            self.file = get_scratch_directory() / f"{uuid4().hex}.db"
            try:
                sqlite_files.copy_database(original, self.file)
            except (sqlite3.Error, OSError) as error:
                raise self.convert_error(error) from None
        self.connect_args = postgres_sessions.CONNECT_ARGS
        if self.file:
            self.url = sqlite_files.build_url(self.file)
            self.connect_args = {"timeout": sqlite_files.BUSY_TIMEOUT_SECONDS}
        try:
            self._engine = create_engine(self.url, connect_args=self.connect_args)
        except ImportError:
            raise UserError(f"PostgreSQL {describe_missing_extra('psycopg')}") from None
        except exc.ArgumentError:
            raise UserError("--db has a host or port that cannot be read.") from None
        if self.file:
            event.listen(self._engine, "connect", partial(sqlite_files.set_journal_mode, self.file))
        self._connection: Connection | None = None
        self.reconnect_timeout: float = RECONNECT_TIMEOUT_SECONDS
        self.on_outage: Callable[[str], None] = lambda line: None
        self._held_locks: dict[str, str] = {}  # lock name -> busy_message

    def __str__(self) -> str:
        return self._name

    def run_transaction[T](self, operation: Callable[[Connection], T]) -> T:
        """Run `operation` in one transaction, retrying for `reconnect_timeout` if disconnected."""
        disconnect_time = None
        while True:
            try:
                connection = self._open_connection()
                with connection.begin():
                    return operation(connection)
            except exc.DBAPIError as error:
                is_disconnected = error.connection_invalidated or self._connection is None
                if self.file or not (self._has_connected and is_disconnected):
                    raise self.convert_error(error) from None
                self.close()
                if disconnect_time is None and self.reconnect_timeout:
                    self.on_outage(
                        f"Lost {self}. Trying again for {format_duration(self.reconnect_timeout)}."
                    )
                disconnect_time = disconnect_time or time.monotonic()
                if time.monotonic() - disconnect_time >= self.reconnect_timeout:
                    raise self.convert_error(error) from None
                time.sleep(0.5)
            except json.JSONDecodeError:
                raise self.make_corruption_error("a study") from None
            except KeyboardInterrupt:
                self.close()  # the state of the transaction is unknown
                raise

    def get_format_version(self) -> int | None:
        """Return the format of the sweep tables, or None if they do not exist."""

        def read_version(connection: Connection) -> int | None:
            if not inspect(connection).has_table(schema.FORMAT.name):
                return None
            return connection.scalar(select(func.max(schema.FORMAT.c.version)))

        if self.file and not self.file.exists():
            return None
        version = self.run_transaction(read_version)
        if version is not None:
            require_supported_format(self, version, STUDY_FORMAT)
        return version

    def create_tables(self) -> None:
        def create_schema(connection: Connection) -> None:
            schema.METADATA.create_all(connection)
            connection.execute(schema.FORMAT.insert().values(version=STUDY_FORMAT))

        if self.get_format_version() is None:
            self.run_transaction(create_schema)

    @contextmanager
    def hold_lock(self, name: str, busy_message: str, timeout: float = 1) -> Iterator[None]:
        """Hold the lock `name`, which the system releases if this process dies.

        Raise UserError(`busy_message`) if another process holds it for `timeout` seconds.
        """
        file_lock = self._make_file_lock(name) if self.file else None
        if file_lock:
            try:
                file_lock.acquire(timeout)
            except Timeout:
                raise UserError(busy_message) from None
        else:
            self.run_transaction(
                lambda connection: postgres_sessions.acquire_lock(
                    connection, name, busy_message, timeout
                )
            )
        self._held_locks[name] = busy_message
        try:
            yield
        finally:
            del self._held_locks[name]
            if file_lock:
                file_lock.release()
            elif self._connection is not None:
                try:
                    with self._connection.begin():
                        postgres_sessions.release_lock(self._connection, name)
                except exc.DBAPIError:  # the server released the lock with the connection
                    self.close()

    def lock_schema(self) -> AbstractContextManager[None]:
        return self.hold_lock("schema", "another command is still changing the tables.", timeout=60)

    def lock_study(self, study_name: str) -> AbstractContextManager[None]:
        busy_message = (
            f"another process is working on the study {study_name!r}. Wait for it, or start a "
            "separate study with --study NAME."
        )
        return self.hold_lock(f"study {study_name}", busy_message)

    def is_study_locked(self, study_name: str) -> bool:
        name = f"study {study_name}"
        if name in self._held_locks or self.read_only:  # another user's lock cannot be probed
            return True
        if not self.file:
            return self.run_transaction(
                lambda connection: postgres_sessions.is_locked(connection, name)
            )
        with suppress(OSError), self._make_file_lock(name).acquire(0):  # Timeout is an OSError
            return False
        return True

    def close(self) -> None:
        connection = self._connection
        self._connection = None
        if connection is not None:
            connection.invalidate()  # unlike a plain close, this never waits on a lost server
            connection.close()
        self._engine.dispose()

    def convert_error(self, error: Exception) -> Exception:
        """Return `error` without passwords: an OSError for an outage, otherwise a UserError."""
        cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
        query = self.url.normalized_query
        secrets = [self.url.password, *query.get("password", ()), *query.get("sslpassword", ())]
        for secret in filter(None, secrets):
            cause = cause.replace(secret, "***")
        is_outage = self._has_connected and isinstance(error, exc.OperationalError)
        return (OSError if is_outage else UserError)(f"cannot use the database {self}: {cause}")

    def make_corruption_error(self, subject: str) -> UserError:
        return UserError(
            f"{subject} in {self} is damaged. Restore the database from a copy, or use another "
            "--study or --workspace."
        )

    def _make_file_lock(self, name: str) -> BaseFileLock:
        assert self.file
        file = self.file.resolve()
        return FileLock(file.parent / "locks" / compute_digest(file.name, name))

    def _open_connection(self) -> Connection:
        if self._connection is None:
            connection = self._engine.connect()
            self._has_connected = True
            try:
                if not self.file:
                    with connection.begin():
                        postgres_sessions.begin_session(connection, self._session_name)
                        # Advisory locks end with a connection, so reacquire them before writing.
                        for name, busy_message in self._held_locks.items():
                            postgres_sessions.acquire_lock(
                                connection, name, busy_message, timeout=5
                            )
            except BaseException:
                connection.invalidate()
                raise
            self._connection = connection
        return self._connection
