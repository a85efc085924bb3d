"""Commands on a real PostgreSQL server, including its crashes and restarts."""

import gzip
import os
import signal
import socket
import uuid
from contextlib import closing
from pathlib import Path

import optuna
import psycopg
import pytest
import sqlalchemy
from typer.testing import CliRunner

import optuna_user
from faults.harness import get_trial_results
from faults.postgres_server import PASSWORD, find_free_port, find_programs, run_server
from in_process import use_in_process_workers
from stance_sweep import Study, UserError, Workspace
from stance_sweep.cli import app
from stance_sweep.storage.database import Database
from stance_sweep.storage.optuna_tables import open_storage
from stance_sweep.storage.study import StudyStore

pytestmark = pytest.mark.slow

SECRET = PASSWORD[:6]  # the part that is the same however a URL escapes it


@pytest.fixture(scope="module")
def server():
    if find_programs() is None:
        abort = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        abort("PostgreSQL's initdb is not installed")
    with run_server() as running:
        yield running


@pytest.fixture
def url(server):
    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(server.make_url(), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return server.make_url(name)


def test_run_survives_sigkill_and_a_server_crash(harness, server, url):
    harness.db = url
    harness.open_gate(2)
    killed = harness.start_sweep(6)
    killed.wait_until(harness.list_blocked_pids)
    assert harness.open_study().status().counts["RUNNING"] == 1
    killed.kill_and_wait_for_children()
    assert harness.open_study().status().counts["RUNNING"] == 0

    harness.open_gate(1)
    run = harness.start_sweep(6)
    run.wait_until(harness.list_blocked_pids)
    with pytest.raises(UserError, match="another process is working"):
        harness.run_sweep(6)
    server.crash()
    harness.open_gate()
    run.wait_until(lambda: "Trying again" in run.output)
    server.start()
    assert SECRET not in run.wait_for_exit() + killed.output
    assert harness.read_trial_states() == ["COMPLETE"] * 6
    assert get_trial_results(harness.open_study()) == harness.run_uninterrupted(6)


def test_run_stops_when_its_study_is_renamed_and_resumes_later(harness, url):
    harness.db = url
    harness.open_gate(3)
    run = harness.start_sweep(6)
    run.wait_until(harness.list_blocked_pids)
    study = harness.open_study()
    optuna_user.rename_study(study.workspace, study.name, "other")
    harness.open_gate()
    assert "renamed or deleted" in run.wait_for_exit(2)
    assert Study(workspace=study.workspace).name == "other"
    optuna_user.rename_study(study.workspace, "other", study.name)
    harness.run_sweep(6)
    assert harness.read_trial_states() == ["COMPLETE"] * 6
    assert get_trial_results(harness.open_study()) == harness.run_uninterrupted(6)


def test_ctrl_c_does_not_wait_for_a_lost_server(harness, server, url):
    harness.db = url
    harness.open_gate(1)
    run = harness.start_sweep(3)
    run.wait_until(harness.list_blocked_pids)
    server.crash()
    try:
        harness.open_gate()
        run.wait_until(lambda: "Trying again" in run.output)
        run.signal_group(signal.SIGINT)
        run.wait_for_exit(130)
    finally:
        server.start()
    assert harness.open_study().status().counts == {
        "COMPLETE": 1,
        "FAIL": 0,
        "RUNNING": 0,
        "WAITING": 2,
    }


def test_store_stops_writing_after_losing_its_lock_in_an_outage(server, url):
    first, second = (StudyStore(Database(Workspace(db=url)), "study") for _ in range(2))
    with closing(first.database), closing(second.database), first.acquire_lock():
        server.crash()
        server.start()
        with second.acquire_lock(), pytest.raises(UserError, match="another process"):
            first.database.run_transaction(
                lambda connection: connection.exec_driver_sql("SELECT 1")
            )


def test_store_reacquires_its_lock_from_a_half_open_connection(url):
    first, second = (StudyStore(Database(Workspace(db=url)), "study") for _ in range(2))
    with closing(first.database), closing(second.database), first.acquire_lock():
        descriptor = first.database.run_transaction(
            lambda c: c.connection.driver_connection.fileno()
        )
        broken_socket, peer_socket = socket.socketpair()
        peer_socket.close()
        # The copy keeps the connection open for the server.
        with socket.socket(fileno=os.dup(descriptor)), broken_socket:
            os.dup2(broken_socket.fileno(), descriptor)
            idle = first.database.run_transaction(
                lambda c: c.exec_driver_sql("SHOW tcp_keepalives_idle").one()
            )
            assert idle == ("30",)
            assert second.database.is_study_locked("study")


def test_commands_work_and_never_print_the_password(harness, url, monkeypatch):
    use_in_process_workers(monkeypatch)
    monkeypatch.chdir(harness.directory)
    harness.db = url
    commands = [
        ["run", harness.data, "--space", harness.space, "--trials", 12, "--screen"],
        ["status"],
        ["top", "--json"],
        ["confirm", "-k", 2],
        ["effects"],
        ["export", "--out", "exported"],
        ["report", "--out", "report.html"],
        ["fit", harness.data, "--out", "model"],
    ]
    for command in commands:
        result = CliRunner().invoke(app, [*map(str, command), "--db", url], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        assert SECRET not in result.output
    dashboard = harness.run_command("dashboard", "--port", 0)
    dashboard.wait_until(lambda: "http://127.0.0.1:" in dashboard.output)

    study = harness.open_study()
    with open_storage(study.store.database) as storage:
        [stored] = storage.get_all_studies()
        values = [
            t.value for t in storage.get_all_trials(storage.get_study_id_from_name(study.name))
        ]
    assert values == [
        entry.score for entry in sorted(study.top(None), key=lambda e: e.trial.number)
    ]
    metadata = [study.record, study.store.last_run, stored.user_attrs, stored.system_attrs]
    assert SECRET not in repr([study, metadata])
    files = [path for path in harness.directory.rglob("*") if path.is_file()]
    assert not [path for path in files if SECRET.encode() in path.read_bytes()]
    assert not list(harness.directory.rglob("study.db"))


def test_sweep_with_an_extended_space_copies_the_study(harness, url):
    harness.db = url
    before = get_trial_results(harness.run_sweep(1))
    harness.space = harness.space.with_stem("wider")
    harness.write_space(hidden=[8, 9])
    assert get_trial_results(harness.run_sweep(2))[:1] == before
    assert harness.read_trial_states() == ["COMPLETE"] * 3


def test_format_1_study_is_migrated(url, tmp_path):
    sample = Path(__file__).parents[1] / "stored" / "format-1" / "study.db.gz"
    (tmp_path / "study.db").write_bytes(gzip.decompress(sample.read_bytes()))
    database, tables = Database(Workspace(db=url)), sqlalchemy.MetaData()
    with open_storage(database) as new, open_storage(Database(Workspace(tmp_path))) as old:
        [name] = optuna.get_all_study_names(old)
        optuna.copy_study(from_study_name=name, from_storage=old, to_storage=new)
        tables.reflect(old.engine, only=lambda table, _: table.startswith("sweep_"))
        with old.engine.connect() as source, new.engine.begin() as target:
            for table in tables.tables.values():
                rows = source.execute(table.select()).mappings().all()
                for column in table.columns:
                    column.type = column.type.as_generic()
                table.create(target)
                target.execute(table.insert(), rows)
    assert Study(workspace=Workspace(db=url)).top() == Study(workspace=tmp_path).top()


def test_connection_errors_name_the_cause_and_not_the_password(server):
    closed = f"127.0.0.1:{find_free_port()}"
    urls = {
        server.make_url(password=f"{SECRET}-wrong"): "authentication failed",
        server.make_url("absent"): "does not exist",
        f"postgresql://sweeper@{closed}/db?password={SECRET}": "refused",
        f"postgresql://sweeper:{SECRET}@{closed}/db?colour=blue": "colour",
    }
    for url, cause in urls.items():
        with pytest.raises(UserError, match=cause) as study_error:
            Study(workspace=Workspace(db=url))
        database = Database(Workspace(db=url))
        with pytest.raises(UserError, match=cause) as optuna_error, open_storage(database):
            pass
        for error in (study_error.value, optuna_error.value):
            assert SECRET not in str(error)
            assert error.__suppress_context__
