"""The maximum rate at which the trial loop samples and stores trials, given instant workers."""

import sys
import time
from concurrent.futures import Future
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np
from harness import parse_arguments

from stance_sweep import Workspace, load_data
from stance_sweep.core.records import Evaluation
from stance_sweep.data.demo.writer import write_demo
from stance_sweep.execution.executor import Executor
from stance_sweep.execution.resources import Resources
from stance_sweep.search.sampling import Sampler
from stance_sweep.search.space_files import load_space
from stance_sweep.storage.database import Database
from stance_sweep.workflows.trials import run_trials

sys.path.insert(0, str(Path(__file__).parents[1]))
from builders import create_empty_study, make_context
from faults.postgres_server import find_programs, run_server

VALIDATION_ROW_COUNT = 430
EPOCH_COUNT = 12
TRIAL_SECONDS = 5
SCORE_NAMES = ("f_avg", "macro_f1", "accuracy", "f1_a", "f1_b", "f1_c")


class InstantWorkers:
    """A stub of `LocalWorkers` that returns a random evaluation for every job."""

    worker_count = 16

    def __init__(self, *_):
        self.rng = np.random.default_rng(0)

    def submit(self, job):
        scores = dict(zip(SCORE_NAMES, self.rng.random(len(SCORE_NAMES)).tolist(), strict=True))
        evaluation = Evaluation(
            score=scores["f_avg"],
            scores=scores,
            learning_curve=self.rng.random(EPOCH_COUNT).tolist(),
            best_epoch=1,
            probabilities=self.rng.random((VALIDATION_ROW_COUNT, 3)),
            seconds=TRIAL_SECONDS,
        )
        future = Future()
        future.set_result([evaluation])
        return future

    def get_result(self, future):
        return future.result()

    def close(self):
        pass


def measure_trial_rate(title, workspace, executor, trial_count):
    for sampler_name, count in (("random", trial_count), ("tpe", trial_count // 5)):
        store = create_empty_study(Database(workspace), sampler_name)
        with closing(store.database), store.acquire_lock():
            sampler = Sampler(load_space("paper"), 0, sampler_name, [])
            start_time = time.perf_counter()
            run_trials(store, sampler, executor, costs=None, pending=[], total=count)
            rate = count / (time.perf_counter() - start_time)
            assert [trial.state for trial in store.get_trials()] == ["COMPLETE"] * count
        print(
            f"{title}, {sampler_name}, {count:,} trials of the paper's space: {rate:.0f} per "
            f"second, enough for {rate * TRIAL_SECONDS:,.0f} workers at {TRIAL_SECONDS} s per trial"
        )


def main():
    trial_count = parse_arguments(__doc__, trials=1000).trials
    with (
        TemporaryDirectory() as directory,
        mock.patch("stance_sweep.execution.executor.LocalWorkers", InstantWorkers),
    ):
        data = Path(directory, "data")
        write_demo(data, scale=0.1)
        with Executor(make_context(load_data(data)), Resources(device="cpu"), []) as executor:
            measure_trial_rate("SQLite", Workspace(directory), executor, trial_count)
            if find_programs() is None:
                print("PostgreSQL: skipped, since its initdb is not installed")
                return
            with run_server() as server:
                workspace = Workspace(db=server.make_url())
                measure_trial_rate("PostgreSQL on loopback", workspace, executor, trial_count)


if __name__ == "__main__":
    main()
