"""A real scheduler and worker processes on loopback, each worker with a directory of its own."""

import io
import math
import os
import shutil
import signal
import sys
from pathlib import Path

import dask
import numpy as np
import psutil
import pytest

from faults.harness import get_trial_results, has_exited, list_worker_processes, wait_until
from faults.postgres_server import find_free_port
from stance_sweep import Study, UserError, load_data
from stance_sweep.execution.resources import Resources
from stance_sweep.search.recipes import read_recipe
from stance_sweep.workflows.calibration import calibrate_model
from stance_sweep.workflows.refit import train_final_model

pytestmark = pytest.mark.slow

DASK = Path(sys.executable).with_name("dask")
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class Cluster:
    def __init__(self, harness):
        self.harness = harness
        port = find_free_port()
        self.address = f"tcp://127.0.0.1:{port}"
        self.scheduler = harness.spawn(DASK, "scheduler", "--port", port, *LOOPBACK)
        self.scheduler.wait_until(lambda: "Scheduler at" in self.scheduler.output)

    def add_worker(self, name):
        directory = self.harness.directory / "machines" / name
        directory.mkdir(parents=True)
        options = ["--nthreads", 1, "--local-directory", directory, *LOOPBACK]
        return self.harness.spawn(DASK, "worker", self.address, *options, cwd=directory)

    def list_caches(self, name):
        return list((self.harness.directory / "machines" / name).rglob("stance-sweep-*"))


def test_dask_results_equal_local_results_when_workers_join_and_die(harness):
    harness.vectors = shutil.copy(harness.vectors, harness.directory)
    harness.write_space(clean=[False, True])
    expected = harness.run_uninterrupted(8)
    cluster = Cluster(harness)
    harness.open_gate(2)
    run = harness.start_sweep(8, "--dask", cluster.address)
    run.wait_until(lambda: "Waiting for one to join" in run.output)
    Path(harness.vectors).unlink()
    shutil.rmtree(harness.workspace.cache.directory)

    killed = cluster.add_worker("killed")
    run.wait_until(harness.list_blocked_pids)
    survivor = cluster.add_worker("survivor")
    run.wait_until(lambda: len(harness.list_blocked_pids()) == 2)
    assert len(cluster.list_caches("killed")) == len(cluster.list_caches("survivor")) == 1
    killed.signal_group(signal.SIGKILL)
    harness.open_gate()
    run.wait_for_exit()
    assert get_trial_results(harness.open_study()) == expected
    assert not harness.workspace.cache.directory.exists()
    wait_until(
        lambda: not cluster.list_caches("survivor") and not list_worker_processes(survivor.process)
    )


def test_dask_runs_model_selection_without_importing_torch_in_the_cluster(harness):
    harness.run_uninterrupted(2, confirm=True)
    cluster = Cluster(harness)
    worker = cluster.add_worker("only")
    harness.open_gate(4)
    run = harness.start_sweep(2, "--dask", cluster.address, confirm=True)
    assert run.wait_until(harness.list_blocked_pids) == [
        child.pid for child in list_worker_processes(worker.process)
    ]
    harness.open_gate()
    run.wait_for_exit()
    assert (
        harness.open_study().confirmation
        == Study(workspace=harness.directory / "uninterrupted").confirmation
    )
    for process in (cluster.scheduler.process, worker.process, *worker.process.children()):
        assert not [part for part in process.memory_maps() if "libtorch" in part.path]


def test_dask_refit_and_calibration_equal_in_process_results(harness):
    corpus = load_data(harness.data)
    recipe = read_recipe([{"head": "linear", "use_unigram": True}], corpus)
    cluster = Cluster(harness)
    cluster.add_worker("only")

    def predict_with(resources):
        cache = harness.workspace.cache
        model = train_final_model(corpus, recipe, cache, resources)
        model = calibrate_model(model, corpus, None, cache, resources=resources, is_required=True)
        return model.predict_proba(corpus.train["text"])

    on_cluster = predict_with(Resources(1, dask_address=cluster.address))
    np.testing.assert_array_equal(on_cluster, predict_with(Resources(1, time_limit=math.inf)))


def test_dask_handles_a_hang_a_killed_client_and_a_lost_scheduler(harness):
    harness.write_space(encoder="hangs")
    cluster = Cluster(harness)
    worker = cluster.add_worker("only")
    run = harness.start_sweep(3, "--dask", cluster.address, "--time-limit", 1)
    run.wait_until(lambda: "Trial 0 failed: it passed the time limit of 1 s" in run.output)
    assert cluster.list_caches("only")
    run.kill_and_wait_for_children()
    wait_until(
        lambda: not cluster.list_caches("only") and not list_worker_processes(worker.process)
    )

    harness.open_gate()
    run = harness.start_sweep(3, "--dask", cluster.address)
    [hung] = map(psutil.Process, run.wait_until(harness.list_blocked_pids))
    os.kill(cluster.scheduler.process.pid, signal.SIGKILL)
    assert "lost the Dask scheduler" in run.wait_for_exit(1)
    assert "RUNNING" not in harness.read_trial_states()
    wait_until(lambda: has_exited(hung))


def test_dask_receives_features_of_later_tpe_trials(harness, monkeypatch):
    harness.write_space(embedding=["none", "tiny"], use_length=True)
    monkeypatch.setattr("stance_sweep.workflows.sweep._presample_trials", lambda *_: [])
    monkeypatch.setattr(
        "stance_sweep.execution.executor.connect_to_scheduler", lambda _: io.StringIO()
    )

    def raise_features(client, context, configs, features, observer):
        raise LookupError(*features)

    monkeypatch.setattr("stance_sweep.execution.executor.DaskWorkers", raise_features)
    with pytest.raises(LookupError) as sent:
        harness.run_sweep(20, sampler="tpe", dask="unused")
    assert "file" in {name.partition("-")[0] for name in sent.value.args}


def test_dask_without_scheduler_or_extra_creates_no_study(harness, monkeypatch):
    address = f"tcp://127.0.0.1:{find_free_port()}"
    short_timeout = dask.config.set({"distributed.comm.timeouts.connect": "0.2s"})
    with short_timeout, pytest.raises(UserError, match="cannot reach a Dask scheduler"):
        harness.run_sweep(2, dask=address)
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(UserError, match="needs the distributed extra"):
        harness.run_sweep(2, dask=address)
    assert not harness.workspace.database_path.exists()
