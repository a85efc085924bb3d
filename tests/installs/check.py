"""Install the product as users do, and run it in an empty directory.

`wheel` and `git` install the last commit with no extras. `lowest` installs the working tree with
every dependency, the extras' too, at its lower bound. PYTHON selects the interpreter.
"""

import argparse
import os
import re
import subprocess
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CONSTRAINTS = ROOT / "constraints.txt"
# This space exercises each library that a sweep uses.
SPACE = """
[space]
head = ["mlp", "linear", "kernel"]
embedding = "word2vec100"
encoder = ["cnn2d", "bilstm"]
use_tfidf_unigram = true
use_retweet_community = true
graph = "deepwalk"
epochs = 2

[[starts]]
encoder = "bilstm"
[[starts]]
head = "linear"
[[starts]]
head = "kernel"
"""
# What a sweep does not exercise: workbooks, the dashboard and the extras.
LOWEST_TESTS = (
    "tests/data/test_tables.py",
    "tests/storage/test_dashboard.py",
    "tests/features/test_pretrained_model.py",
    "tests/features/test_hub.py",
    "tests/models/test_finetuning.py",
    "tests/core/test_jit.py",
    "tests/faults/test_dask.py::test_dask_refit_and_calibration_equal_in_process_results",
    "tests/faults/test_postgres.py::test_commands_work_and_never_print_the_password",
)


def list_lower_bounds():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [lines for name, lines in project["optional-dependencies"].items() if name != "dev"]
    lines = [line for group in (project["dependencies"], *extras) for line in group]
    return ["==".join(re.match(r"([\w-]+).*?>=([\d.]+)", line).groups()) for line in lines]


class Environment:
    def __init__(self, directory, constraints):
        self.directory = directory
        self.constraints = constraints
        self.run_process(ROOT / ".ci" / "venv", directory / "venv", constraints)

    def run_process(self, *command, cwd=None):
        print("+", *command, flush=True)
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        subprocess.run(command, cwd=cwd or self.directory, env=variables, check=True)

    def run_program(self, name, *arguments, cwd=None):
        self.run_process(self.directory / "venv" / "bin" / name, *arguments, cwd=cwd)

    def install_requirements(self, *requirements):
        self.run_program("pip", "install", "-q", "--constraint", self.constraints, *requirements)

    def run_commands(self, *lines, **toml_files):
        """Run `lines` in a new directory that has only `toml_files`, and return the directory."""
        directory = Path(tempfile.mkdtemp(dir=self.directory))
        for name, text in toml_files.items():
            (directory / f"{name}.toml").write_text(text)
        for line in ("--help", "run --help", "demo data", *lines):
            self.run_program("stance-sweep", *line.split(), cwd=directory)
        return directory


def check_lower_bounds(directory):
    constraints = directory / "lowest.txt"
    constraints.write_text("\n".join(list_lower_bounds()))
    environment = Environment(directory, constraints)
    extras = "transformers,psycopg,distributed"
    environment.install_requirements(f"{ROOT}[{extras}]", "pytest", "hypothesis")
    environment.run_commands(
        "install-gensim",
        "run data --space space.toml --trials 4",
        *("top", "effects", "export", "report", "fit data --out model"),
        "predict model data --out predictions.parquet",
        space=SPACE,
    )
    environment.run_program("pytest", "-q", "-p", "no:cacheprovider", *LOWEST_TESTS, cwd=ROOT)


def check_installs(directory, methods):
    environment = Environment(directory, CONSTRAINTS)
    for method in methods:
        source = f"git+{ROOT.as_uri()}"
        if method == "wheel":
            environment.run_program("pip", "wheel", "--quiet", "--no-deps", source)
            [source] = directory.glob("*.whl")
        environment.install_requirements(source)
        results = environment.run_commands("auto data --out results --minutes 0.5") / "results"
        for name in ("report.html", "model/model.json", "submission.tsv", "predictions.csv"):
            assert (results / name).stat().st_size, name
        environment.run_commands("install-gensim", "run data --space paper --trials 2 --no-confirm")
        environment.run_program("pip", "uninstall", "--quiet", "--yes", "stance-sweep", "gensim")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="+", choices=("lowest", "wheel", "git"))
    checks = parser.parse_args().checks
    with tempfile.TemporaryDirectory() as lowest, tempfile.TemporaryDirectory() as pinned:
        if "lowest" in checks:
            check_lower_bounds(Path(lowest))
        if methods := [name for name in checks if name != "lowest"]:
            check_installs(Path(pinned), methods)
    print("Passed:", *checks)
