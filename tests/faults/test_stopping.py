"""The main process is killed or interrupted, and the same command resumes."""

import signal
import sqlite3
from contextlib import closing

import pytest

from faults.harness import get_trial_results, has_exited, list_worker_processes, wait_until
from stance_sweep import Study, UserError

pytestmark = pytest.mark.slow


def test_resume_after_sigkill_gives_same_results_with_more_workers(harness):
    harness.open_gate(3)
    run = harness.start_sweep(10)
    run.wait_until(harness.list_blocked_pids)
    assert harness.open_study().status().counts["RUNNING"] == 1
    with pytest.raises(UserError, match="another process is working on the study"):
        harness.run_sweep(10)

    run.kill_and_wait_for_children()
    assert harness.read_trial_states().count("RUNNING") == 1
    assert harness.open_study().status().counts == {
        "COMPLETE": 3,
        "FAIL": 0,
        "RUNNING": 0,
        "WAITING": 7,
    }

    harness.open_gate()
    with closing(sqlite3.connect(harness.workspace.database_path)) as long_reader:
        long_reader.execute("BEGIN")
        long_reader.execute("SELECT * FROM trials").fetchone()
        harness.start_sweep(10, workers=4).wait_for_exit()
    assert (harness.directory / "starts").stat().st_size == 7
    assert harness.read_trial_states() == ["COMPLETE"] * 10
    assert get_trial_results(harness.open_study()) == harness.run_uninterrupted(10)


def test_resume_after_sigkill_in_screening_and_folds_gives_same_selection(harness):
    harness.write_space(
        encoder=["gated", "gated_too"], learning_rate=0.01, hidden={"low": 4, "high": 40}
    )
    for start_count, screened in ((1, range(1, 8)), (4, [8])):
        harness.open_gate(start_count)
        run = harness.start_sweep(8, "--screen", confirm=True)
        run.wait_until(harness.list_blocked_pids)
        run.kill_and_wait_for_children()
        assert harness.open_study().status().screened in screened
    harness.open_gate()
    resumed = harness.run_sweep(8, confirm=True)
    assert get_trial_results(resumed) == harness.run_uninterrupted(8, screen=True, confirm=True)
    assert resumed.confirmation == Study(workspace=harness.directory / "uninterrupted").confirmation
    assert harness.read_trial_states() == ["COMPLETE"] * 8


@pytest.mark.parametrize(
    "signal_number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"]
)
def test_run_interrupted_by_a_signal_keeps_finished_trials(harness, signal_number):
    harness.open_gate(2)
    run = harness.start_sweep(4)
    run.wait_until(harness.list_blocked_pids)
    workers = list_worker_processes(run.process)
    run.signal_group(signal_number)
    assert "run the same command to resume" in run.wait_for_exit(130)
    wait_until(lambda: all(map(has_exited, workers)))
    assert not list(harness.workspace.folder.glob("*-wal"))
    assert harness.read_trial_states() == ["COMPLETE", "COMPLETE", "WAITING", "WAITING"]


def test_run_interrupted_during_worker_start_prints_no_traceback(harness):
    harness.open_gate(0)
    run = harness.start_sweep(4, workers=3)
    workers = run.wait_until(lambda: list_worker_processes(run.process))
    run.signal_group(signal.SIGINT)
    assert run.wait_for_exit(130).splitlines()[-1].startswith("Stopped.")
    wait_until(lambda: all(map(has_exited, workers)))
