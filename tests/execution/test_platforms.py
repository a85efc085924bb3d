"""Behaviour on other platforms, simulated with mocks."""

import resource
import subprocess
import sys
import threading

import numba
import pytest
import torch

from builders import make_context
from stance_sweep import UserError
from stance_sweep.core.jit import njit
from stance_sweep.execution import capacity, device, local_workers, worker
from stance_sweep.execution.capacity import raise_file_limit
from stance_sweep.models.components import Components

CUDA_ERROR = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def choose_device(monkeypatch, make_config):
    """Simulate one GPU, and return a `choose_device` that runs a given probe script."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(device, "probe_device", device.probe_device.__wrapped__)

    def choose_device(requested, probe, encoder="bilstm"):
        monkeypatch.setattr(device, "PROBE_SCRIPT", probe)
        configs = [make_config(embedding="word2vec100", encoder=encoder)]
        lines = []
        return device.choose_device(requested, configs, Components(), log=lines.append), "".join(
            lines
        )

    return choose_device


def test_choose_device_uses_a_gpu_only_if_the_probe_passes(choose_device):
    failing = f"print({CUDA_ERROR!r}, 'and more', sep='\\n'); exit(1)"
    assert choose_device("auto", "pass") == ("cuda", "")
    chosen, line = choose_device("auto", failing)
    assert chosen == "cpu" and line.endswith(f"cannot use the GPU: {CUDA_ERROR}.")
    assert "crashed" in choose_device("auto", "import os; os.kill(os.getpid(), 9)")[1]
    assert choose_device("auto", failing, "cnn1d") == ("cpu", "")
    with pytest.raises(UserError, match=f"{CUDA_ERROR}.*--device cpu"):
        choose_device("cuda:0", failing)


def test_probe_script_passes_on_cpu_and_fails_on_a_missing_gpu(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["-c", "cpu"])
    exec(device.PROBE_SCRIPT, {})
    assert not capsys.readouterr().out
    monkeypatch.setattr(sys, "argv", ["-c", "cuda:99"])
    with pytest.raises(SystemExit, match="1"):
        exec(device.PROBE_SCRIPT, {})
    assert capsys.readouterr().out


def test_njit_works_without_a_writable_cache_directory(monkeypatch):
    def double(x):
        return 2 * x

    def raise_permission_error(self):
        raise PermissionError

    monkeypatch.setattr(
        "numba.core.caching._CacheLocator.ensure_cache_path", raise_permission_error
    )
    with pytest.raises(RuntimeError, match="cannot cache"):
        numba.njit(cache=True)(double)
    assert njit(cache=True)(double)(2) == 4


def test_file_limit_is_raised_or_reported(monkeypatch, small_corpus):
    limits = [(256, resource.RLIM_INFINITY)]
    monkeypatch.setattr(resource, "getrlimit", lambda _: limits[-1])
    monkeypatch.setattr(resource, "setrlimit", lambda _, new: limits.append(new))
    assert (raise_file_limit(2), len(limits)) == (2, 1)
    assert raise_file_limit(200) == 200 and limits[-1][0] > 200 * 7
    limits.append((256, 256))
    monkeypatch.setattr(capacity, "cpu_count", lambda: 64)
    monkeypatch.setattr(capacity, "get_available_memory", lambda: 10**12)
    assert capacity.resolve_worker_count(None) == 16
    with pytest.raises(UserError, match="allows 16 workers, not 64"):
        local_workers.LocalWorkers(make_context(small_corpus), 64)


def test_worker_exits_when_its_parent_becomes_a_zombie(monkeypatch):
    has_exited = threading.Event()
    monkeypatch.setattr(worker.os, "_exit", lambda code: has_exited.set())
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as parent:
        threading.Thread(target=worker._exit_with_parent, args=(parent.pid,), daemon=True).start()
        assert not has_exited.wait(0.05)
        parent.kill()
        assert has_exited.wait(60)


def test_worker_environment_limits_the_same_libraries_as_joblib():
    from joblib.parallel import ParallelBackendBase

    unused = {"BLIS_NUM_THREADS", "NUMEXPR_NUM_THREADS"}
    for variable in set(ParallelBackendBase.MAX_NUM_THREADS_VARS) - unused:
        assert local_workers._WORKER_ENVIRONMENT[variable] == "1"
