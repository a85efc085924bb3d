import sqlite3
from contextlib import closing

import optuna
import pytest
from sqlalchemy import select

from builders import create_empty_study
from stance_sweep import UserError, Workspace
from stance_sweep.core.records import Failure, Trial, TrialConfig
from stance_sweep.ensemble.unfinished import UnfinishedWork
from stance_sweep.storage import optuna_tables
from stance_sweep.storage.catalogue import list_study_names
from stance_sweep.storage.database import Database
from stance_sweep.storage.metadata import MetadataKey, write_metadata
from stance_sweep.storage.schema import NOTES
from stance_sweep.storage.study import StudyStore

TRIAL = Trial(0, "WAITING", TrialConfig({"seed": 0}))


@pytest.fixture
def workspace(tmp_path):
    return Workspace(tmp_path / "50% of a?directory")


def create_store(workspace, name="study"):
    return create_empty_study(Database(workspace), name)


def raise_interrupt(*_, **__):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:a@s3cr3t@127.0.0.1/db",
        "postgresql://me:a@b/s3cr3t@127.0.0.1/db",
        "postgresql://127.0.0.1:1/db?password=a@s3cr3t",
        "postgresql://me:s3cr3t/db",
        "mysql://me:s3cr3t@127.0.0.1/db",
        "host=127.0.0.1 password=s3cr3t",
        "sqlite://",
    ],
)
def test_database_rejects_an_invalid_url_without_showing_it(url):
    with pytest.raises(UserError, match="--db") as error:
        Database(Workspace(db=url))
    assert "s3cr3t" not in str(error.value)


def test_open_rejects_a_file_that_is_not_a_database(tmp_path):
    (tmp_path / "study.db").write_text("some text " * 100)
    with pytest.raises(UserError, match=r"study\.db: file is not a database"):
        StudyStore.open(Workspace(tmp_path))


def test_open_rejects_a_newer_format(workspace):
    create_store(workspace)
    with closing(sqlite3.connect(workspace.database_path)) as connection, connection:
        connection.execute("UPDATE sweep_format SET version = version + 1")
    with pytest.raises(UserError, match="Upgrade stance-sweep"):
        StudyStore.open(workspace)


def test_create_leaves_no_study_when_interrupted(workspace, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(optuna_tables, "set_study_attributes", raise_interrupt)
        create_store(workspace)
    assert list_study_names(Database(workspace)) == []
    assert list_study_names(create_store(workspace).database) == ["study"]


def test_finish_trials_is_atomic(workspace, monkeypatch):
    store = create_store(workspace)
    for _ in range(2):
        store.add_trials([(TRIAL, {})])
    monkeypatch.setattr(optuna_tables, "write_result", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        store.finish_trials([(TRIAL, Failure("a reason"))])
    assert store.get_trials() == [TRIAL]


def test_finish_trials_raises_os_error_when_the_disk_is_full(workspace):
    store = create_store(workspace)
    store.add_trials([(TRIAL, {})])
    store.database.run_transaction(
        lambda connection: connection.exec_driver_sql("PRAGMA max_page_count = 1").all()
    )
    with pytest.raises(OSError, match="disk is full"):
        store.finish_trials([(TRIAL, Failure("long " * 100_000))])
    assert store.get_trials() == [TRIAL]


def test_create_respects_foreign_studies_and_optuna_deletions(workspace):
    store = create_store(workspace)
    store.add_trials([(TRIAL, {})])
    with optuna_tables.open_storage(store.database) as storage:
        optuna.create_study(storage=storage, study_name="foreign").ask()
        optuna.delete_study(storage=storage, study_name="study")
    with pytest.raises(UserError, match="another program made"):
        create_store(workspace, "foreign")
    assert list_study_names(store.database) == []
    assert create_store(workspace).get_trials() == []


def test_add_trials_rejects_an_unknown_optuna_schema(workspace):
    name = create_store(workspace).name
    with closing(sqlite3.connect(workspace.database_path)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = 'v9.0.0.a'")
    with pytest.raises(UserError, match=r"Optuna's schema v9\.0\.0\.a"):
        StudyStore(Database(workspace), name).add_trials([(TRIAL, {})])


def test_metadata_accessors_keep_the_stored_documents(workspace):
    store = create_store(workspace)
    assert store.get_unscreened_trials() == set() and store.get_unused_encoders() == {}
    assert store.get_baseline_scores() == {} and store.get_selection() is None
    work = UnfinishedWork("encoder", "No time.", "Repeat.")
    store.set_unscreened_trials({3, 1})
    store.set_unused_encoders({"pair": work})
    assert store.get_unscreened_trials() == {1, 3}
    assert store.get_unused_encoders() == {"pair": work}
    stored = store.database.run_transaction(
        lambda connection: dict(connection.execute(select(NOTES.c.name, NOTES.c.value)).all())
    )
    assert stored["alone"] == [1, 3]
    assert stored["unused_encoders"] == {
        "pair": {"kind": "encoder", "reason": "No time.", "next_step": "Repeat."}
    }


def test_get_selection_reports_a_corrupt_document(workspace):
    store = create_store(workspace)
    documents = {MetadataKey.SELECTION: {"expected": 0.5}}
    store.database.run_transaction(
        lambda connection: write_metadata(connection, store.name, documents)
    )
    with pytest.raises(UserError, match="is damaged"):
        store.get_selection()
