"""Kill a sweep at random times, and check that its trials equal an uninterrupted sweep's."""

import json
import random
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from harness import parse_arguments

from stance_sweep.data.demo.writer import write_demo

EXECUTABLE = Path(sys.executable).with_name("stance-sweep")
SPACE = """
[space]
embedding = ["none", "word2vec100"]
encoder = ["cnn1d", "cnn2d"]
use_tfidf_unigram = true
use_hashtags = [true, false]
frequency_pca = [10, 25]
graph = ["none", "netmf"]
learning_rate = { low = 0.001, high = 0.03, log = true }
epochs = 3
"""
CHILD_EXIT_TIMEOUT_SECONDS = 10


class Sweep:
    def __init__(self, directory, name, trial_count, worker_count):
        self.workspace = directory / name
        self.trial_count = trial_count
        self.command = [
            *(EXECUTABLE, "run", directory / "data", "--space", directory / "cheap.toml"),
            *("--trials", str(trial_count), "--workers", str(worker_count)),
            *("--workspace", self.workspace, "--exact"),
        ]

    def start_process(self):
        return psutil.Popen(self.command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def run_to_completion(self):
        subprocess.run(self.command, check=True, stdout=subprocess.DEVNULL)

    def read_states(self, table="sweep_trials"):
        uri = f"{(self.workspace / 'study.db').as_uri()}?mode=ro"
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect(uri, uri=True)) as db:
            return [state for (state,) in db.execute(f"SELECT state FROM {table}")]
        return []

    def count_complete_trials(self):
        return self.read_states().count("COMPLETE")

    def read_leaderboard(self):
        """Return the entries of `top --json`, without their timings."""
        command = [EXECUTABLE, "top", "--all", "--json", "--workspace", self.workspace]
        return [row | {"seconds": None} for row in json.loads(subprocess.check_output(command))]


def kill_process(process):
    """Kill `process`, and return the seconds until its children have exited."""
    children = process.children(recursive=True)
    process.kill()
    process.wait()
    kill_time = time.monotonic()
    for child in children:
        with suppress(psutil.NoSuchProcess):
            while child.status() != psutil.STATUS_ZOMBIE:
                if time.monotonic() - kill_time > CHILD_EXIT_TIMEOUT_SECONDS:
                    sys.exit(f"Process {child.pid} outlived the coordinator.")
                time.sleep(0.01)
    return time.monotonic() - kill_time


def run_with_kills(sweep, kill_count, rng):
    """Kill and restart `sweep` `kill_count` times, then let it finish.

    Random delays would put most kills in start-up, so three in four wait for a random trial count.
    """
    thresholds = sorted(rng.randrange(sweep.trial_count * 9 // 10) for _ in range(kill_count))
    for index, threshold in enumerate(thresholds):
        process = sweep.start_process()
        start_time = time.monotonic()
        threshold = max(threshold, sweep.count_complete_trials())
        if index % 4 == 0:
            time.sleep(rng.uniform(0, 6))
        else:
            while process.poll() is None and sweep.count_complete_trials() <= threshold:
                time.sleep(0.02)
            time.sleep(rng.uniform(0, 0.1))
        if process.poll() is not None:
            sys.exit(f"The run exited with code {process.returncode} before kill {index + 1}.")
        run_seconds = time.monotonic() - start_time
        exit_seconds = kill_process(process)
        print(
            f"Kill {index + 1} after {run_seconds:.1f} s, at {sweep.count_complete_trials()} "
            f"trials; its processes exited in {exit_seconds:.2f} s"
        )
    sweep.run_to_completion()


def main():
    arguments = parse_arguments(
        __doc__, trials=200, kills=20, workers=2, seed=random.randrange(10**6)
    )
    print(f"Seed {arguments.seed}, on synthetic data")
    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_demo(directory / "data", scale=0.1, graph_scale=0.1)
        (directory / "cheap.toml").write_text(SPACE)
        interrupted = Sweep(directory, "interrupted", arguments.trials, arguments.workers)
        reference = Sweep(directory, "reference", arguments.trials, arguments.workers)
        run_with_kills(interrupted, arguments.kills, random.Random(arguments.seed))
        reference.run_to_completion()
        expected_states = ["COMPLETE"] * arguments.trials
        if not interrupted.read_states() == interrupted.read_states("trials") == expected_states:
            sys.exit("Some trials are missing, unfinished or duplicated.")
        if interrupted.read_leaderboard() != reference.read_leaderboard():
            sys.exit("The leaderboards differ.")
    print(
        f"After {arguments.kills} kills, all {arguments.trials} trials equal those of the "
        "uninterrupted sweep."
    )


if __name__ == "__main__":
    main()
