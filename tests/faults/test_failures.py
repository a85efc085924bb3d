"""Failing trials, invalid input and a full disk."""

import errno
import shutil
import sys

import pytest

from faults.harness import get_trial_results
from stance_sweep import UserError
from stance_sweep.core.errors import TrialsFailingError
from stance_sweep.core.records import Failure
from stance_sweep.storage.study import StudyStore
from stance_sweep.training.evaluator import Evaluator
from stance_sweep.workflows.trials import MAX_CONSECUTIVE_FAILURES

pytestmark = pytest.mark.slow


def test_sweep_exception_or_nan_fails_only_that_trial(harness):
    named_configs = {name: {"encoder": name} for name in ("gated", "raises", "exits")}
    harness.write_space(named_configs | {"nan": {"learning_rate": 1e30}}, learning_rate=0.01)
    status = harness.run_sweep(4).status()
    assert status.counts == {"COMPLETE": 1, "FAIL": 3, "RUNNING": 0, "WAITING": 0}
    error_types = sorted(reason.partition(":")[0] for reason in status.failures.values())
    assert error_types == ["DivergedError", "FileNotFoundError", "SystemExit"]
    assert any("in raise_error" in traceback for traceback in status.tracebacks.values())
    assert harness.run_sweep(4).status().failures == status.failures


def test_run_stops_after_consecutive_failures_with_exit_code_1(harness):
    harness.write_space(encoder="raises")
    assert "lexicon" in harness.start_sweep(50).wait_for_exit(1).splitlines()[-1]
    assert not list(harness.workspace.folder.glob("*-wal")), (
        "a copy of study.db alone would lack rows"
    )
    assert harness.read_trial_states().count("FAIL") == MAX_CONSECUTIVE_FAILURES
    with pytest.raises(TrialsFailingError, match="every trial failed"):
        harness.run_sweep(2, study="short")


def test_resume_does_not_regroup_a_failed_screening_group(harness, monkeypatch):
    harness.write_space(learning_rate=0.01, hidden=[4, 5, 6, 7, 8])
    finish_trials = StudyStore.finish_trials
    evaluate_tasks = Evaluator.evaluate_tasks

    def evaluate_or_fail(evaluator, tasks, fidelity):
        assert all(task.config.get("hidden") != 6 for task in tasks)
        return evaluate_tasks(evaluator, tasks, fidelity)

    monkeypatch.setattr(Evaluator, "evaluate_tasks", evaluate_or_fail)

    def finish_then_stop(store, finished):
        finish_trials(store, finished)
        if not isinstance(finished[0][1], Failure):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StudyStore, "finish_trials", finish_then_stop)
        harness.run_sweep(5, screen=True)
    resumed = harness.run_sweep(5, screen=True)
    assert (resumed.status().counts["FAIL"], resumed.status().screened) == (1, 0)
    assert get_trial_results(resumed) == harness.run_uninterrupted(5, screen=True)


@pytest.mark.parametrize(
    ("hyperparameters", "options", "message"),
    [
        ({"use_broken": True}, {}, "cannot build broken: FileNotFoundError: no such"),
        ({"graph": "netmf"}, {}, "the data has no edges"),
        ({}, {"sampler": "grid"}, "unknown sampler"),
        ({}, {"sampler": "tpe", "screen": True}, "tpe cannot learn"),
        ({}, {"exact": True, "screen": True}, "mutually exclusive"),
        ({}, {"metric": "f1"}, "unknown metric"),
        ({}, {"device": "tpu"}, "unknown device"),
        ({}, {"device": "tpu", "dask": "tcp://127.0.0.1:0"}, "unknown device"),
        ({}, {"workers": 0}, "at least 1"),
        ({}, {"study": "a\nb"}, "printable"),
    ],
)
def test_sweep_with_invalid_input_creates_no_study(harness, hyperparameters, options, message):
    harness.write_space(**hyperparameters)
    with pytest.raises(UserError, match=message):
        harness.run_sweep(2, **options)
    assert not harness.workspace.database_path.exists()


def test_status_without_a_study_exits_with_code_2(harness):
    assert "no study" in harness.run_command("status").wait_for_exit(2)


def test_resume_with_changed_inputs_names_the_change(harness):
    harness.data, harness.vectors = (
        shutil.copy(path, harness.directory) for path in (harness.data, harness.vectors)
    )
    harness.write_space()
    study = harness.run_sweep(1)
    before = get_trial_results(study)
    assert study.record.versions.keys() >= {"stance-sweep", "torch", "optuna"}
    assert study.record.space["hidden"] == 8

    def assert_rejected(change, **options):
        with pytest.raises(UserError, match=f"{change}.*--study NAME"):
            harness.run_sweep(2, **options)
        assert get_trial_results(study) == before

    assert_rejected("the seed changed from 0 to 1", seed=1)
    harness.write_space(hidden=9)
    assert_rejected("hidden changed from 8 to 9")
    harness.write_space(split="tweet")
    assert_rejected("split changed from author to tweet")
    harness.write_space()
    for name, old, new, change in [
        ("vectors.txt", " 0.", " 1.", "a declared embedding or its file changed"),
        ("posts.csv", "FAVOR\n", "NONE\n", "the data changed"),
    ]:
        path = harness.directory / name
        path.write_text(path.read_text("utf-8").replace(old, new, 40), "utf-8")
        assert_rejected(change)
        # The name is the same but the contents differ, so no cache entry may be reused.
        fresh = get_trial_results(harness.run_sweep(1, study=name))
        assert fresh != before
        shutil.rmtree(harness.directory / "uninterrupted", ignore_errors=True)
        assert fresh == harness.run_uninterrupted(1)


def test_sweep_on_a_full_disk_stops_without_failing_a_trial(harness, monkeypatch):
    def save_part(path, *_, **__):
        path.write_bytes(b"\x93NUMPY")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"cache .*No space left"):
        patch.setattr("numpy.save", save_part)
        harness.run_sweep(2)
    assert harness.workspace.cache.get_usage() == (0, 0)
    assert get_trial_results(harness.run_sweep(2)) == harness.run_uninterrupted(2)


def test_concurrent_sweeps_share_a_new_workspace(harness):
    code = (
        "from stance_sweep import *\n"
        "options = {'study': 'two', 'workspace': Workspace('workspace'), 'confirm': False}\n"
        f"print(len(sweep({str(harness.data)!r}, 'space.toml', 4, **options).top()))"
    )
    command = harness.start_sweep(4, "--study", "one")
    python = harness.spawn(sys.executable, "-c", code)
    command.wait_for_exit()
    assert python.wait_for_exit() == "4\n"
    assert get_trial_results(harness.run_sweep(4, study="one")) == get_trial_results(
        harness.run_sweep(4, study="two")
    )
    assert harness.read_trial_states() == ["COMPLETE"] * 8
