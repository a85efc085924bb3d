import sqlite3
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest

from builders import create_empty_study
from stance_sweep import Workspace
from stance_sweep.storage import sqlite_files
from stance_sweep.storage.catalogue import list_study_names
from stance_sweep.storage.database import Database
from stance_sweep.storage.optuna_tables import open_storage


@pytest.fixture
def mount(monkeypatch):
    """Return a function that adds an entry to a simulated mount table."""
    mounts = []
    monkeypatch.setattr("psutil.disk_partitions", lambda all: mounts)

    def add_mount(path, file_system, options="rw"):
        mounts.append(SimpleNamespace(mountpoint=str(path), fstype=file_system, opts=options))

    add_mount("/", "ext4")
    return add_mount


def create_study(directory):
    """Return the journal mode that Optuna's and the dashboard's connections use."""
    with closing(Database(Workspace(directory))) as database:
        create_empty_study(database)
        return get_journal_mode(database)


def get_journal_mode(database):
    with open_storage(database) as storage, storage.engine.connect() as connection:
        return connection.exec_driver_sql("PRAGMA journal_mode").scalar()


@pytest.mark.parametrize(
    ("file_system", "options", "expected"),
    [
        ("xfs", "rw", "wal"),
        ("nfs4", "rw", "delete"),
        ("lustre", "rw", "delete"),
        ("fuse.sshfs", "rw", "delete"),
        ("NTFS", "rw,remote", "delete"),
    ],
)
def test_journal_mode_follows_the_file_system(tmp_path, mount, file_system, options, expected):
    (tmp_path / "mounted").mkdir()
    (tmp_path / "link").symlink_to(tmp_path / "mounted")
    mount(tmp_path / "mounted", "autofs")
    mount(tmp_path / "mounted", file_system, options)
    mount(tmp_path / "mounted" / "work", "cifs")  # a prefix of the name, but not an ancestor
    assert create_study(tmp_path / "link" / "workspace") == expected


def test_database_leaves_wal_mode_on_a_network_file_system(tmp_path, mount):
    assert create_study(tmp_path) == "wal"
    mount(tmp_path, "nfs")
    with closing(Database(Workspace(tmp_path))) as database:
        assert list_study_names(database) == ["study"]
        assert get_journal_mode(database) == "delete"
        assert not list(tmp_path.glob("study.db-*"))


def test_copy_database_ignores_uncommitted_pages_in_rollback_mode(tmp_path):
    source = tmp_path / "source.db"
    with closing(sqlite3.connect(source, check_same_thread=False)) as writer:
        writer.executescript(
            "CREATE TABLE t (x); INSERT INTO t VALUES (zeroblob(200000)); PRAGMA cache_size = 1"
        )
        writer.execute("UPDATE t SET x = randomblob(200000)")  # spills into the file
        rollback = threading.Timer(0.2, writer.rollback)
        rollback.start()
        sqlite_files.copy_database(source, tmp_path / "copy.db")
        rollback.join()
    with closing(sqlite3.connect(tmp_path / "copy.db")) as copy:
        assert copy.execute("SELECT x = zeroblob(200000) FROM t").fetchall() == [(1,)]
