"""Workers that die, hang or grow."""

import os
import sys
import time

import numpy as np
import psutil
import pytest

from builders import make_context
from faults.harness import list_worker_processes
from stance_sweep import load_data
from stance_sweep.core.records import Failure
from stance_sweep.execution.executor import Executor
from stance_sweep.execution.jobs import Job
from stance_sweep.execution.local_workers import MAX_RETAINED_BYTES
from stance_sweep.execution.resources import Resources

pytestmark = pytest.mark.slow


def test_worker_death_is_retried_and_fails_only_the_config_that_repeats_it(harness):
    harness.write_space(encoder=["dies_once", "dies"], learning_rate=0.01)
    assert "The space is exhausted" in harness.start_sweep(5).wait_for_exit()
    failures = {
        trial.config["encoder"]: trial.failure for trial in harness.open_study().store.get_trials()
    }
    assert failures == {
        "dies_once": None,
        "dies": "its worker died 3 times; it may have run out of memory",
    }
    output = harness.run_command("status").wait_for_exit()
    assert "1 complete, 1 fail" in output
    assert "its worker died" in output


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can kill such a worker")
def test_worker_holding_the_gil_exits_with_a_script_without_main_guard(harness):
    harness.write_space(encoder="hangs")
    script = harness.directory / "script.py"
    script.write_text(
        "import stance_sweep\n"
        "print('the script began', flush=True)\n"
        f"stance_sweep.sweep({str(harness.data)!r}, 'space.toml', 1, workers=1)\n"
    )
    run = harness.spawn(sys.executable, script)
    assert run.wait_until(harness.list_blocked_pids) == [
        worker.pid for worker in list_worker_processes(run.process)
    ]
    run.kill_and_wait_for_children()
    assert run.output.count("the script began") == 1


def test_worker_is_replaced_only_after_features_leave_it_large(harness):
    def build_features(evaluator, byte_count):
        def allocate_memory():
            evaluator.retained = np.ones(int(byte_count), np.uint8)
            if byte_count > 1e6:
                time.sleep(1.1)  # loky checks for leaks once a second
            return {"values": np.zeros(1)}

        evaluator.cache.get_or_compute("test", byte_count, allocate_memory)
        return os.getpid()

    def get_pid(evaluator):
        return os.getpid()

    context = make_context(load_data(harness.data), harness.workspace.cache)
    small, large, tiny = (Job(build_features, (n,)) for n in (1e6, MAX_RETAINED_BYTES * 1.5, 1))
    jobs = [small, Job(get_pid, ()), large, large, Job(get_pid, ()), tiny]
    with Executor(context, Resources(1), []) as executor:
        pids = [pid for _, pid in executor.run_jobs(jobs)]
    assert pids == [pids[0]] * 4 + [pids[-1]] * 2
    assert pids[0] != pids[-1]


def test_executor_enforces_a_time_limit_on_short_jobs_without_a_cache(harness):
    context = make_context(load_data(harness.data))
    jobs = [Job(lambda _: os.getpid(), ()), Job(lambda _: time.sleep(600), ())]
    with Executor(context, Resources(1, time_limit=1), [], is_short=True) as executor:
        pid, result = (result for _, result in executor.run_jobs(jobs))
        assert result == Failure("it passed the time limit of 1 s")
        assert not psutil.pid_exists(pid)
