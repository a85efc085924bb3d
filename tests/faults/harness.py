"""Run tiny sweeps in this process or as subprocesses, and observe them."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import tomli_w
from sqlalchemy import text

import stance_sweep
from in_process import use_in_process_workers
from stance_sweep.storage.database import Database

COMMAND = str(Path(sys.executable).with_name("stance-sweep"))
TIMEOUT_SECONDS = 180
SPACE = {
    "embedding": "tiny",
    "encoder": "gated",
    "max_tokens": 12,
    "epochs": 2,
    "hidden": 8,
    "learning_rate": {"low": 0.001, "high": 0.03, "log": True},
}


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return result


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    return True


def list_worker_processes(process):
    workers = []
    for child in process.children(recursive=True):
        with suppress(psutil.Error):
            if "--process-name" in child.cmdline():
                workers.append(child)
    return workers


def get_trial_results(study):
    """Return the results that must not depend on how a sweep was run."""
    return [
        (
            trial.number,
            trial.state,
            trial.config,
            trial.scores,
            trial.screened_score,
            [
                values.tobytes()
                for _, values in study.store.get_predictions([str(trial.number)], -1)
            ],
        )
        for trial in study.store.get_trials()
    ]


class Command:
    """A subprocess in its own process group, as in a terminal, that logs to a file."""

    def __init__(self, arguments, log, **options):
        self.log = log
        with log.open("w") as output:
            self.process = psutil.Popen(
                [str(argument) for argument in arguments],
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                **options,
            )

    @property
    def output(self):
        return self.log.read_text()

    def wait_until(self, condition):
        def check_condition():
            has_ended = self.process.poll() is not None
            result = condition()
            assert result or not has_ended, self.output
            return result

        return wait_until(check_condition)

    def wait_for_exit(self, code=0):
        assert self.process.wait(TIMEOUT_SECONDS) == code, self.output
        assert "Traceback" not in self.output, self.output
        return self.output

    def signal_group(self, signal_number):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal_number)

    def kill_and_wait_for_children(self):
        children = self.process.children(recursive=True)
        self.process.kill()
        self.process.wait()
        wait_until(lambda: all(map(has_exited, children)))


class SweepHarness:
    """One test's data, space file, workspace and commands."""

    def __init__(self, data, vectors, directory):
        self.data = data
        self.vectors = vectors
        self.directory = directory
        self.db = None
        self.space = directory / "space.toml"
        self.commands = []
        self.write_space()
        self.open_gate()

    @property
    def workspace(self):
        return stance_sweep.Workspace(self.directory / "workspace", self.db)

    def write_space(self, named_configs=None, **hyperparameters):
        document = {
            "plugins": [str(Path(__file__).with_name("faulty_plugin.py"))],
            "embeddings": {"tiny": {"path": str(self.vectors)}},
            "space": SPACE | hyperparameters,
            "systems": named_configs or {},
        }
        self.space.write_text(tomli_w.dumps(document))

    def open_gate(self, start_count=10**9):
        """Let `start_count` more gated jobs start. Later ones block."""
        for path in (self.directory / "starts", *self.directory.glob("blocked-*")):
            path.unlink(missing_ok=True)
        (self.directory / "gate.new").write_text(str(start_count))
        (self.directory / "gate.new").replace(self.directory / "gate")

    def list_blocked_pids(self):
        return [
            int(path.name.removeprefix("blocked-")) for path in self.directory.glob("blocked-*")
        ]

    def spawn(self, *arguments, **options):
        log = self.directory / f"command-{len(self.commands)}.log"
        self.commands.append(Command(arguments, log, **{"cwd": self.directory, **options}))
        return self.commands[-1]

    def run_command(self, *arguments):
        db_options = ["--db", self.db] if self.db else []
        return self.spawn(COMMAND, *arguments, "--workspace", self.workspace.folder, *db_options)

    def start_sweep(self, trials, *options, workers=1, confirm=False):
        options = ["--trials", trials, "--workers", workers, *options]
        if not confirm:
            options.append("--no-confirm")
        return self.run_command("run", self.data, "--space", self.space, *options)

    def run_sweep(self, trials, **options):
        """Run a sweep in this process."""
        options = {"workspace": self.workspace, "confirm": False, **options}
        with pytest.MonkeyPatch.context() as patch:
            use_in_process_workers(patch)
            return stance_sweep.sweep(self.data, self.space, trials, **options)

    def run_uninterrupted(self, trials, **options):
        self.open_gate()
        workspace = stance_sweep.Workspace(self.directory / "uninterrupted")
        return get_trial_results(self.run_sweep(trials, workspace=workspace, **options))

    def open_study(self):
        return stance_sweep.Study(workspace=self.workspace)

    def read_trial_states(self):
        """Read the states with SQL, and check that Optuna's table agrees with sweep_trials."""
        database = Database(self.workspace)
        states, optuna_states = (
            database.run_transaction(lambda c, query=query: c.scalars(text(query)).all())
            for query in (
                f"SELECT state FROM {t} ORDER BY number" for t in ("sweep_trials", "trials")
            )
        )
        database.close()
        assert states == optuna_states
        return states

    def close(self):
        for command in self.commands:
            if command.process.poll() is None:
                command.signal_group(signal.SIGKILL)
                command.process.wait()
