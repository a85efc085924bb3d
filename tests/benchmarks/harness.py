"""Shared benchmark code: argument parsing, and timed subprocesses."""

import argparse
import json
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


def parse_arguments(description, **defaults):
    """Parse `--shared`, and an option for each of `defaults` with that default's type."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--shared", type=Path, default=Path("../shared"))
    for name, default in defaults.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=type(default), default=default)
    sys.stdout.reconfigure(line_buffering=True)
    return parser.parse_args()


@dataclass
class ProcessResult:
    stdout: str
    seconds: float
    memory_gb: list  # the resident size of the largest process, sampled every second

    @property
    def json(self):
        return json.loads(self.stdout.splitlines()[-1])


def run_python(*arguments):
    """Run Python with `arguments`, and exit if it fails."""
    memory_gb = []
    finished = threading.Event()
    command = [sys.executable, *map(str, arguments)]
    start_time = time.perf_counter()
    process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def sample_memory():
        while not finished.wait(1):
            with suppress(psutil.Error):
                processes = [process, *process.children(recursive=True)]
                memory_gb.append(max(member.memory_info().rss for member in processes) / 1e9)

    threading.Thread(target=sample_memory, daemon=True).start()
    stdout, stderr = process.communicate()
    finished.set()
    if process.returncode:
        sys.exit(f"{command} failed:\n{stderr}")
    return ProcessResult(stdout, time.perf_counter() - start_time, memory_gb)


def run_cli(*arguments):
    return run_python("-m", "stance_sweep", *arguments)


def run_reference_sweep(shared_directory, data_directory, trials, scratch_directory):
    """Run `trials` through peers/plain_sweep.py, and return its timing and results."""
    trials_path = scratch_directory / "trials.json"
    trials_path.write_text(json.dumps(trials))
    script = shared_directory / "peers" / "plain_sweep.py"
    return run_python(script, data_directory, trials_path).json


def enable_in_process_workers():
    """Run jobs in this process, for trials that are faster than starting a worker."""
    import pytest

    sys.path.append(str(Path(__file__).parents[1]))
    from in_process import use_in_process_workers

    use_in_process_workers(pytest.MonkeyPatch())


def select_posts(corpus, row_indices):
    return corpus.train.iloc[row_indices].reset_index(drop=True)
