"""SQLite only: URLs, the journal mode, and copies of read-only databases."""

import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import quote

import psutil
from sqlalchemy import URL

BUSY_TIMEOUT_SECONDS = 60
# The write-ahead log needs memory that all processes share, so it corrupts a database that two
# hosts open. The rollback journal is safe on any file system, so unknown types get that.
_LOCAL_FILE_SYSTEMS = frozenset(
    {"ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "tmpfs", "overlay"}
    | {"apfs", "hfs", "ntfs", "ntfs3", "refs"}
)
# In a database file's header: the offset of the write version, and its value in WAL mode.
_WRITE_VERSION_OFFSET = 18
_WAL_WRITE_VERSION = b"\x02"


def build_url(file: Path, mode: str = "rwc") -> URL:
    return URL.create("sqlite", database=_build_uri(file), query={"mode": mode, "uri": "true"})


def is_on_local_file_system(file: Path) -> bool:
    path = file.resolve()
    mounts = [
        mount for mount in psutil.disk_partitions(all=True) if path.is_relative_to(mount.mountpoint)
    ]
    # The innermost mount applies; of several at one mount point, the last.
    mount = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    if mount is None or "remote" in mount.opts.split(","):  # Windows: a UNC path, a mapped drive
        return False
    return mount.fstype.lower() in _LOCAL_FILE_SYSTEMS


def set_journal_mode(file: Path, connection: Any, _: Any) -> None:
    """Use the write-ahead log on a local disk, where it keeps readers from blocking the writer.

    The mode is stored in `file`, so Optuna's and the dashboard's connections follow it.
    """
    use_wal = is_on_local_file_system(file)
    # Changing the mode ignores the busy timeout, so two runs that start together must retry.
    deadline = time.monotonic() + BUSY_TIMEOUT_SECONDS
    while True:
        try:
            connection.execute(f"PRAGMA journal_mode = {'WAL' if use_wal else 'DELETE'}")
            break
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.05)
    connection.execute(f"PRAGMA synchronous = {'NORMAL' if use_wal else 'FULL'}")


def copy_database(source: Path, target: Path) -> None:
    """Copy a consistent snapshot of `source` to `target`, creating no file beside `source`."""
    with source.open("rb") as file:
        file.seek(_WRITE_VERSION_OFFSET)
        is_wal = file.read(1) == _WAL_WRITE_VERSION
    # In WAL mode, no log means no connection, and only an immutable reader does not create one.
    # In rollback mode, a writer may be active, so the reader must take its lock.
    immutable = is_wal and not Path(f"{source.resolve()}-wal").exists()
    uri = f"{_build_uri(source)}?mode=ro&immutable={int(immutable)}"
    with (
        closing(sqlite3.connect(uri, timeout=BUSY_TIMEOUT_SECONDS, uri=True)) as original,
        closing(sqlite3.connect(target)) as copy,
    ):
        original.backup(copy)


def _build_uri(file: Path) -> str:
    """Return an ASCII URI for `file`, whose name may hold any bytes."""
    return f"file:{quote(os.fsencode(file.absolute()), safe='')}"
