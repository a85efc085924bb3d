import math
import os

import pytest

from builders import make_context
from stance_sweep.core.records import Failure
from stance_sweep.execution.executor import Executor
from stance_sweep.execution.jobs import Job
from stance_sweep.execution.resources import Resources

NO_TIME_LIMIT = Resources(1, time_limit=math.inf)


@pytest.mark.parametrize(("has_cache", "is_short"), [(True, True), (False, False)])
def test_executor_runs_in_process_if_short_or_without_a_cache(
    small_corpus, shared_cache, has_cache, is_short
):
    context = make_context(small_corpus, shared_cache if has_cache else None)
    jobs = [Job(lambda _: os.getpid(), ()), Job(lambda _: 1 / 0, ())]
    with Executor(context, NO_TIME_LIMIT, [], is_short=is_short) as executor:
        results = [result for _, result in executor.run_jobs(jobs)]
    assert results == [os.getpid(), Failure("ZeroDivisionError: division by zero")]


def test_executor_passes_the_chosen_device_to_in_process_jobs(small_corpus, monkeypatch):
    monkeypatch.setattr("torch.cuda.device_count", lambda: 2)
    monkeypatch.setattr("stance_sweep.execution.device.probe_device", lambda _: None)
    resources = Resources(device="cuda:1", time_limit=math.inf)
    with Executor(make_context(small_corpus), resources, []) as executor:
        [(_, device)] = executor.run_jobs([Job(lambda evaluator: evaluator.context.device, ())])
    assert device == "cuda:1"


def test_run_jobs_takes_no_job_after_the_deadline(small_corpus):
    finished = []
    jobs = (Job(lambda _, index: finished.append(index), (index,)) for index in range(5))
    with Executor(make_context(small_corpus), NO_TIME_LIMIT, []) as executor:
        list(executor.run_jobs(jobs, has_time=lambda: len(finished) < 2))
    assert finished == [0, 1]
    assert len(list(jobs)) == 3
