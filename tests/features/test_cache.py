import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from stance_sweep.features.cache import Cache, CacheError

VALUES = np.arange(1000.0)
WRITER_SCRIPT = """
import os, resource, signal, sys, numpy as np
from pathlib import Path
from stance_sweep.features.cache import Cache
{fault}
Cache(Path(sys.argv[1])).get_or_compute("test", 0, lambda: dict(values=np.zeros(100_000)))
"""


def build_arrays():
    return {"values": VALUES}


def run_writer(fault, directory):
    command = [sys.executable, "-B", "-c", WRITER_SCRIPT.format(fault=fault), directory]
    return subprocess.run(command, capture_output=True, text=True)


def test_cache_rebuilds_after_kill_during_write(tmp_path):
    kill = "Path.rename = lambda *_: os.kill(os.getpid(), signal.SIGKILL)"
    assert run_writer(kill, tmp_path).returncode == -signal.SIGKILL
    assert list(tmp_path.glob("*.partial"))
    assert np.array_equal(Cache(tmp_path).get_or_compute("test", 0, build_arrays)["values"], VALUES)
    assert not list(tmp_path.glob("*.partial"))


def test_cache_reports_and_removes_failed_write(tmp_path):
    limit = "resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))"
    assert "CacheError: cannot write to the cache" in run_writer(limit, tmp_path).stderr
    assert Cache(tmp_path).get_usage() == (0, 0)


@pytest.mark.parametrize("name", ["0.npy", "manifest.json"])
@pytest.mark.parametrize(
    "corrupt",
    [lambda old: b"", lambda old: old[:-9], lambda old: old[:-4] + b"z" + old[-3:], None],
    ids=["emptied", "truncated", "altered", "deleted"],
)
def test_cache_rebuilds_corrupt_entry(tmp_path, name, corrupt):
    Cache(tmp_path).get_or_compute("test", 0, build_arrays)
    [path] = tmp_path.glob(f"test-*/{name}")
    if corrupt:
        path.write_bytes(corrupt(path.read_bytes()))
    else:
        path.unlink()
    cache = Cache(tmp_path)
    for _ in range(2):
        assert np.array_equal(cache.get_or_compute("test", 0, build_arrays)["values"], VALUES)
    assert cache.build_count == 1


def test_cache_builds_once_under_concurrent_requests(tmp_path):
    caches = [Cache(tmp_path) for _ in range(4)]
    barrier = threading.Barrier(4)

    def sum_values(cache):
        barrier.wait()
        return cache.get_or_compute("test", 0, build_arrays)["values"].sum()

    with ThreadPoolExecutor(4) as threads:
        assert set(threads.map(sum_values, caches)) == {VALUES.sum()}
    assert sum(cache.build_count for cache in caches) == 1


def test_cache_evicts_least_recently_used_and_keeps_other_files(tmp_path):
    cache = Cache(tmp_path, limit_gb=2.5 * VALUES.nbytes / 1e9)
    (tmp_path / "notes.txt").touch()
    for kind in ("used", "unused"):
        cache.get_or_compute(kind, 0, build_arrays)
        os.utime(next(tmp_path.glob(f"{kind}-*")), (0, 0))
    cache.get_or_compute("used", 0, build_arrays)
    cache.get_or_compute("new", 0, build_arrays)
    assert sorted(path.name.partition("-")[0] for path in tmp_path.glob("*-*")) == ["new", "used"]
    with pytest.raises(CacheError, match="STANCE_SWEEP_CACHE_GB"):
        cache.export_entries(cache.used_entries)
    cache.clear()
    assert cache.get_usage() == (0, 0)
    assert (tmp_path / "notes.txt").exists()


def test_cache_evicts_only_old_transient_entries(tmp_path, monkeypatch):
    monkeypatch.setattr("stance_sweep.features.cache._MAX_TRANSIENT_BYTES", 1.5 * VALUES.nbytes)
    cache = Cache(tmp_path)
    for age, kind in enumerate(["tokens", "recording", "gram", "vectors", "nodes"]):
        cache.get_or_compute(kind, 0, build_arrays)
        os.utime(next(tmp_path.glob(f"{kind}-*")), (0, 1000 - age))
    cache.evict_transient_entries()
    remaining = {entry.name.split("-")[0] for entry in tmp_path.glob("*-*")}
    assert remaining == {"tokens", "vectors", "nodes"}
    # Another run may evict while this one is about to send its features to a cluster.
    assert {name.split("-")[0] for name in cache.export_entries(cache.used_entries)} == {
        "vectors",
        "nodes",
    }
