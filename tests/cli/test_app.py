"""Help, option groups, exit codes and start-up imports."""

import inspect
import subprocess
import sys

import pytest

from stance_sweep import Workspace
from stance_sweep.cli import COMMANDS_BY_SECTION


def list_imported_packages(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "stance_sweep", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    return {line.split("|")[-1].strip() for line in process.stderr.splitlines()}


def test_help_lists_each_command_on_one_line_under_its_section(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    paragraphs = [paragraph.splitlines() for paragraph in cli("--help").strip().split("\n\n")]
    rows_by_heading = {
        heading: [row.split(maxsplit=1) for row in rows] for heading, *rows in paragraphs
    }
    for section, commands in COMMANDS_BY_SECTION.items():
        expected = [[name, inspect.getdoc(function)] for name, function in commands.items()]
        assert rows_by_heading[f"{section}:"] == expected


def test_user_error_exits_2_and_creates_no_database(cli):
    assert cli("top", exit_code=2).startswith("Error: ")
    assert not Workspace().database_path.exists()


@pytest.mark.parametrize(
    "arguments",
    [["top", "--csv"], ["score", "a", "b", "--latex"], ["shares", "a", "b", "--markdown"]],
)
def test_format_options_reject_two_formats(cli, arguments):
    assert f"--json and {arguments[-1]}" in cli(*arguments, "--json", exit_code=2)


@pytest.mark.slow
def test_study_options_select_workspace_database_and_study(
    cli, small_data, linear_space, monkeypatch
):
    database_url = "sqlite:///other.db"
    run = ["run", small_data, "--space", linear_space, "--no-confirm", "--workspace", "other"]
    cli(*run, "--trials", 1, "--study", "a", "--db", database_url)
    monkeypatch.setenv("STANCE_SWEEP_DB", database_url)
    cli(*run, "--trials", 2, "--study", "b")
    assert cli("status", "--json")["study"] == "b"
    assert cli("status", "--study", "a", "--json")["target"] == 1
    monkeypatch.delenv("STANCE_SWEEP_DB")
    cli("status", "--workspace", "other", exit_code=2)


@pytest.mark.slow
def test_help_and_top_import_no_heavy_package(cli, small_data, linear_space):
    cli("run", small_data, "--space", linear_space, "--trials", 1)
    heavy_packages = {"torch", "pandas", "optuna", "scipy"}
    assert not list_imported_packages("--help") & {*heavy_packages, "sqlalchemy", "rich"}
    imported = list_imported_packages("top")
    assert "sqlalchemy" in imported
    assert not imported & heavy_packages
