"""Studies that are relocated, read-only, corrupt, or under unusual names."""

import gzip
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from typer.testing import CliRunner

from builders import make_labelled_frame
from stance_sweep import Study, UserError, fit, sweep
from stance_sweep.cli import app
from stance_sweep.data import deduplication
from stance_sweep.storage.optuna_tables import open_storage

pytestmark = pytest.mark.slow

SPACE = {"head": "linear", "use_length": True, "use_hashtags": [True, False]}


@pytest.fixture
def project(small_corpus, workspace, tmp_path, monkeypatch):
    """Return a directory with posts.csv. The `workspace` fixture keeps sweeps in this process."""
    monkeypatch.chdir(tmp_path)
    (directory := tmp_path / "project").mkdir()
    make_labelled_frame(small_corpus).to_csv(directory / "posts.csv", index=False)
    return directory


def run_sweep(directory, trials=1, data="posts.csv", space=SPACE, **options):
    options = {"workspace": directory / "storage", "confirm": False, **options}
    return sweep(directory / data, space, trials, **options)


def run_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def read_contents(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.fixture
def make_read_only(monkeypatch):
    """Return a function that simulates a read-only directory; root ignores file modes."""
    access = os.access

    def patch_access(directory):
        def check_access(path, mode, **options):
            is_forbidden = mode & os.W_OK and Path(path).is_relative_to(directory)
            return not is_forbidden and access(path, mode, **options)

        monkeypatch.setattr(os, "access", check_access)

    return patch_access


def test_study_resolves_files_moved_with_the_workspace(project):
    (project / "mine.py").write_text("")
    (project / "vectors.txt").write_text("a 1 2\nb 2 1\n")
    (project / "s.toml").write_text(
        'plugins = ["mine.py"]\n[embeddings.mine]\npath = "vectors.txt"\n'
        '[space]\nhead = "linear"\nuse_length = true'
    )
    run_sweep(project, space=project / "s.toml").store.database.close()
    moved = project.rename(project.with_name("moved"))
    assert Study(workspace=moved / "storage").confirm().trials_seen == 1


def test_study_resumes_after_its_data_is_renamed(project):
    name = run_sweep(project).name
    (project / "posts.csv").rename(project / "renamed.csv")
    with pytest.raises(UserError, match="--data"):
        Study(workspace=project / "storage").confirm()
    run_command("confirm", "--data", project / "renamed.csv", "--workspace", project / "storage")
    assert Study(workspace=project / "storage").corpus().name == "renamed"
    resumed = run_sweep(project, 2, "renamed.csv")
    assert (resumed.name, len(resumed.top())) == (name, 2)


@pytest.mark.parametrize("owner_has_it_open", [False, True])
def test_read_only_workspace_is_never_written(project, make_read_only, owner_has_it_open):
    owner_study = run_sweep(project, confirm=owner_has_it_open)
    top = owner_study.top()
    if not owner_has_it_open:
        owner_study.store.database.close()
    shutil.rmtree(project / "storage" / "cache")
    make_read_only(project)
    before = read_contents(project).keys()
    reader_study = Study(workspace=project / "storage")
    assert reader_study.top() == top
    if owner_has_it_open:
        assert (
            fit(project / "posts.csv", reader_study).classes == reader_study.record.metric.classes
        )
    with open_storage(reader_study.store.database) as storage:
        assert storage.get_n_trials(1) == 1
        with pytest.raises(Exception, match="commit"):
            storage.set_study_user_attr(1, "note", "would be lost")
    for change in (reader_study.confirm, lambda: run_sweep(project, 2)):
        with pytest.raises(UserError, match="not change it"):
            change()
    assert read_contents(project).keys() == before


def test_read_only_format_1_study_opens(tmp_path, make_read_only):
    sample = Path(__file__).parents[1] / "stored" / "format-1" / "study.db.gz"
    (tmp_path / "study.db").write_bytes(gzip.decompress(sample.read_bytes()))
    make_read_only(tmp_path)
    before = read_contents(tmp_path)
    assert Study(workspace=tmp_path).top()
    assert read_contents(tmp_path) == before


def test_corrupt_study_raises_and_others_open(project):
    run_sweep(project, study="intact")
    database = run_sweep(project, study="corrupt").workspace.database_path
    with closing(sqlite3.connect(database, isolation_level=None)) as connection:
        for table, column, condition, text in [
            ("sweep_trials", "params", "number = 0", '{"head": '),
            ("sweep_notes", "value", "name = 'run'", "[]"),
            ("sweep_notes", "value", "name = 'record'", '{"id'),
        ]:
            where = f"WHERE study = 'corrupt' AND {condition}"
            [(original,)] = connection.execute(f"SELECT {column} FROM {table} {where}")
            connection.execute(f"UPDATE {table} SET {column} = ? {where}", [text])
            with pytest.raises(UserError, match=r"study\.db is damaged"):
                Study(workspace=project / "storage").top()
            assert Study("intact", project / "storage").top()
            connection.execute(f"UPDATE {table} SET {column} = ? {where}", [original])


def test_commands_accept_non_utf8_paths_and_long_study_names(project):
    try:
        directory = project.rename(project.with_name(os.fsdecode(b"caf\xe9")))
    except OSError, UnicodeError:
        pytest.skip("this file system has no such names")
    (directory / "posts.csv").rename(directory / "train.csv")
    (space := directory / f"{directory.name}.toml").write_text(
        '[space]\nhead = "linear"\nuse_length = true'
    )
    workspace_option = ["--workspace", directory / "storage"]
    run_command("run", directory, "--space", space, "--study", "猫" * 400, *workspace_option)
    run_command("export", *workspace_option)
    run_command("report", *workspace_option)
    [ensemble_file] = (directory / "storage" / "exports").glob("*/pick.toml")
    run_command("fit", directory, ensemble_file, "--out", directory / "model", *workspace_option)
    run_command(
        "predict", directory / "model", directory / "train.csv", "--out", directory / "p.csv"
    )
    assert (directory / "p.csv").stat().st_size

    (directory / "mine.py").write_text("")
    space.write_text(f'plugins = ["mine.py"]\n{space.read_text()}')
    with pytest.raises(UserError, match=r"not UTF-8, in .*mine\.py"):
        run_sweep(directory, data="train.csv", space=space).export(directory)


def test_sweep_rejects_a_single_class_corpus(small_corpus, workspace):
    with pytest.raises(UserError, match=r"every row of data is labelled FAVOR.*right column"):
        sweep(make_labelled_frame(small_corpus).assign(label="FAVOR"), SPACE, workspace=workspace)


def test_sweep_avoids_sql_returning_and_deduplicates_once(project, monkeypatch):
    statements = []
    searches = []
    connect = sqlite3.dbapi2.connect
    find_near_pairs = deduplication._find_near_pairs

    def connect_with_trace(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(statements.append)
        return connection

    monkeypatch.setattr(sqlite3.dbapi2, "sqlite_version_info", (3, 34, 1))
    monkeypatch.setattr(sqlite3.dbapi2, "connect", connect_with_trace)
    monkeypatch.setattr(
        deduplication,
        "_find_near_pairs",
        lambda *arguments: searches.append(1) or find_near_pairs(*arguments),
    )
    run_sweep(project)
    assert any(statement.startswith("INSERT INTO trials") for statement in statements)
    assert not [statement for statement in statements if "RETURNING" in statement]
    assert len(searches) == 1
