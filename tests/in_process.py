"""Test doubles: workers that need no process start, and an observer that records messages."""

import pickle

from stance_sweep.execution.local_workers import InProcessWorkers
from stance_sweep.progress import Observer
from stance_sweep.training.evaluator import Evaluator


class RecordingObserver(Observer):
    def __init__(self):
        self.lines = []

    def say(self, line):
        self.lines.append(line)


def use_in_process_workers(monkeypatch):
    """Replace worker processes, but keep their count and the pickling of their context."""

    def create_workers(context, worker_count):
        workers = InProcessWorkers(Evaluator(pickle.loads(pickle.dumps(context))))
        workers.worker_count = worker_count
        return workers

    monkeypatch.setattr("stance_sweep.execution.executor.LocalWorkers", create_workers)
