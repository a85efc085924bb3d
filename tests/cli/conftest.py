import io
import json
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

import pytest

from stance_sweep.cli import run_command_line


@pytest.fixture
def cli(workspace, tmp_path, monkeypatch):
    """Return a function that runs a command in this process, in an empty directory.

    The function asserts `exit_code`. It returns the parsed standard output of a successful --json
    command, and otherwise standard error followed by standard output.
    """
    monkeypatch.chdir(tmp_path)

    def run_command(*arguments, exit_code=0):
        with (
            redirect_stdout(io.StringIO()) as stdout,
            redirect_stderr(io.StringIO()) as stderr,
            pytest.raises(SystemExit) as exit_info,
        ):
            run_command_line(list(map(str, arguments)))
        output = stderr.getvalue() + stdout.getvalue()
        assert exit_info.value.code == exit_code, output
        return json.loads(stdout.getvalue()) if "--json" in arguments and not exit_code else output

    return run_command


@pytest.fixture
def linear_space(cli):
    """The path of a space of cheap text-only trials, in the working directory of `cli`."""
    path = Path("linear.toml")
    path.write_text('[space]\nhead = "linear"\nuse_unigram = true\nl2 = [0.1, 0.3, 1, 3]\n')
    return path
