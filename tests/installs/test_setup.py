"""Test `make setup`, with stub scripts for Python and pip."""

import os
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# The stub logs its calls, and its pip fails on any call that contains $FAIL_ON.
PYTHON = """#!/bin/sh
case "$*" in
    --version) echo "Python {version}" ;;
    *version_info*) exit {unsupported} ;;
    *base_prefix*) echo {version} ;;
    "-m venv --clear "*) rm -rf "$4"; mkdir -p "$4/bin"; cp "$0" "$4/bin/python"
        cp "$0" "$4/bin/stance-sweep" ;;
    *"$FAIL_ON"*) exit 1 ;;
    *) echo "{version} $*" >> calls ;;
esac
"""


@pytest.fixture
def run_setup(tmp_path):
    shutil.copytree(ROOT / ".ci", tmp_path / ".ci")
    for name in ("Makefile", "pyproject.toml", "constraints.txt", ".python-version"):
        shutil.copy(ROOT / name, tmp_path)
    scripts = {"uname": "#!/bin/sh\necho Linux", "nvidia-smi": "#!/bin/sh\nexit $NO_GPU"}
    for name, version in {"python3": "3.9", **{f"python3.{n}": f"3.{n}" for n in (14, 15)}}.items():
        scripts[name] = PYTHON.format(version=version, unsupported=int(version == "3.9"))
    for name, text in scripts.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)

    def run_setup(*arguments, **variables):
        (calls := tmp_path / "calls").write_text("")
        variables = {"FAIL_ON": "nothing", "NO_GPU": "1", **variables}
        variables["PATH"] = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
        process = subprocess.run(
            ["make", "setup", *arguments],
            cwd=tmp_path,
            env=variables,
            capture_output=True,
            text=True,
        )
        return process.stdout + process.stderr, calls.read_text()

    return run_setup


def test_setup_rejects_old_python_and_switches_to_named_one(run_setup):
    output, calls = run_setup("PYTHON=python3")
    assert "python3 is Python 3.9" in output and not calls
    calls = run_setup()[1]
    assert "3.14 -m pip install" in calls and "3.14 install-gensim" in calls
    assert "3.15 -m pip install" in run_setup("PYTHON=python3.15")[1]
    assert not run_setup("PYTHON=python3.15")[1] and not run_setup()[1]


@pytest.mark.parametrize(
    ("variables", "line", "call"),
    [
        ({}, "for the CPU", r"torch==\S+\+cpu"),
        ({"FAIL_ON": "+cpu"}, "for the CPU", r"torch==\S+ .*whl/cpu"),
        ({"NO_GPU": "0", "CUDA": "0"}, "for the CPU", r"\+cpu"),
        ({"FAIL_ON": "torch=="}, "3 GB of CUDA", "^(?!.*torch)"),
        ({"NO_GPU": "0"}, "GPU, about 3 GB", "^(?!.*torch)"),
    ],
)
def test_setup_installs_cuda_only_for_gpu_or_as_fallback(run_setup, variables, line, call):
    output, calls = run_setup(**variables)
    assert line in output and re.search(call, calls) and ".[dev]" in calls


def test_setup_takes_newer_python_without_pinned_version(run_setup, tmp_path):
    (tmp_path / "python3.14").write_text("#!/bin/sh\nexit 127")
    assert "3.15 -m pip install" in run_setup()[1]


def test_requires_python_matches_pinned_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert project["requires-python"] == f">={(ROOT / '.python-version').read_text().strip()}"
