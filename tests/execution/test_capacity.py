from types import SimpleNamespace

import pytest

from builders import make_context
from stance_sweep.execution import capacity
from stance_sweep.execution.executor import Executor
from stance_sweep.execution.resources import Resources

GB = 10**9
V1_UNLIMITED = 2**63 - 4096


@pytest.fixture
def write_cgroup(tmp_path, monkeypatch):
    """Simulate a machine with 64 cores and 100 GB available, and return a cgroup file writer."""
    monkeypatch.setattr(capacity, "cpu_count", lambda: 64)
    monkeypatch.setattr(capacity, "raise_file_limit", lambda count: count)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=100 * GB))
    monkeypatch.setattr(capacity, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(capacity, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE"):
        monkeypatch.delenv(f"SLURM_{name}", raising=False)

    def write_files(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return write_files


CGROUPS = {
    "no cgroups": ({}, 64),
    "v2 unlimited": ({"membership": "0::/", "memory.max": "max"}, 64),
    "v2 container": ({"membership": "0::/", "memory.max": 4 * GB}, 3),
    "v2 high": ({"membership": "0::/a", "a/memory.max": "max", "a/memory.high": 3 * GB}, 2),
    "v2 ancestor with page cache": (
        {
            "membership": "0::/slurm/job_1/step_0",
            "slurm/job_1/step_0/memory.max": "max",
            "slurm/job_1/memory.max": 16 * GB,
            "slurm/job_1/memory.current": 15 * GB,
            "slurm/job_1/memory.stat": f"anon 1\nactive_file {3 * GB}\ninactive_file {5 * GB}",
        },
        8,
    ),
    "v1 ancestor with page cache": (
        {
            "membership": "5:cpu,cpuacct:/other\n4:memory:/slurm/job_1\n0::/",
            "memory/slurm/job_1/memory.limit_in_bytes": V1_UNLIMITED,
            "memory/slurm/memory.limit_in_bytes": 8 * GB,
            "memory/slurm/memory.usage_in_bytes": 4 * GB,
            "memory/slurm/memory.stat": f"inactive_file 0\ntotal_inactive_file {2 * GB}",
        },
        5,
    ),
    "v1 container": (
        {"membership": "4:memory:/docker/0123", "memory/memory.limit_in_bytes": 5 * GB},
        4,
    ),
    "exhausted": ({"membership": "0::/", "memory.max": GB, "memory.current": 2 * GB}, 1),
}


@pytest.mark.parametrize("name", CGROUPS)
def test_resolve_worker_count_respects_the_cgroup_limit(write_cgroup, name):
    files, expected = CGROUPS[name]
    write_cgroup(files)
    messages = []
    observer = SimpleNamespace(say=messages.append)
    assert capacity.resolve_worker_count(None, observer) == expected
    assert capacity.resolve_worker_count(70, observer) == 70
    assert len(messages) == (expected < 64)


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"MEM_PER_NODE": "8192"}, 7),
        ({"MEM_PER_CPU": "512", "CPUS_ON_NODE": "8"}, 2),
        ({"MEM_PER_NODE": "0"}, 64),
    ],
)
def test_resolve_worker_count_respects_a_slurm_allocation(
    write_cgroup, monkeypatch, variables, expected
):
    monkeypatch.setattr("psutil.Process.memory_info", lambda _: SimpleNamespace(rss=GB // 2))
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert capacity.resolve_worker_count(None) == expected


def test_executor_reports_a_count_lowered_by_available_memory(
    write_cgroup, monkeypatch, small_corpus
):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=3 * GB))
    messages = []
    observer = SimpleNamespace(say=messages.append)
    with Executor(make_context(small_corpus), Resources(device="cpu"), [], observer) as executor:
        assert executor.worker_count == 2
    [message] = messages
    assert "2 of 64 cores" in message and "3.0 GB" in message and "--workers" in message
