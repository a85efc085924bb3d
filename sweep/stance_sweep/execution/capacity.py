"""The default number of local workers, from the limits on cores, memory and open files."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil
from joblib import cpu_count

from stance_sweep.progress import SILENT, Observer

# The peak of one worker, and what the main process may still allocate. See docs/figures.md.
WORKER_BYTES = 10**9
MAIN_PROCESS_BYTES = 10**9
# Open files: each worker's pipes, and a margin for the database, the cache and starting workers.
_FILES_PER_WORKER = 8
_RESERVED_FILES = 128

_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# By controller, which is empty in cgroup v2: limit files, usage file, prefix in memory.stat.
_CGROUP_FILES = {
    "": (("memory.max", "memory.high"), "memory.current", ""),
    "memory": (("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_"),
}


def resolve_worker_count(requested: int | None, observer: Observer = SILENT) -> int:
    """Return `requested`, or else one worker per core as far as memory and `ulimit -n` allow."""
    if requested:
        return requested
    core_count = cpu_count()
    available = max(get_available_memory(), 0)
    worker_count = min(core_count, max((available - MAIN_PROCESS_BYTES) // WORKER_BYTES, 1))
    if worker_count < core_count:
        observer.say(
            f"Using {worker_count} of {core_count} cores for workers: {available / 1e9:.1f} GB of "
            f"memory is available, and each worker and the main process need about "
            f"{WORKER_BYTES / 1e9:.0f} GB. --workers N overrides this."
        )
    return raise_file_limit(worker_count)


def raise_file_limit(worker_count: int) -> int:
    """Raise `ulimit -n` for `worker_count` workers, and return how many it then allows.

    The soft limit starts as low as 256 on macOS.
    """
    if sys.platform == "win32":  # it has no such limit
        return worker_count
    import resource

    required = _RESERVED_FILES + _FILES_PER_WORKER * worker_count
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    soft, hard = (
        required if limit == resource.RLIM_INFINITY else min(limit, required) for limit in limits
    )
    if soft < hard:
        with suppress(ValueError, OSError):  # macOS has a ceiling below its hard limit
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, limits[1]))
            soft = hard
    return max((soft - _RESERVED_FILES) // _FILES_PER_WORKER, 1)


def get_available_memory() -> int:
    """Return the bytes still available under the system's, the cgroups' and SLURM's limits."""
    return min([psutil.virtual_memory().available, *_read_cgroup_memory(), *_read_slurm_memory()])


def _read_cgroup_memory() -> Iterator[int]:
    """Yield the bytes available under each limit of this process's cgroup and its ancestors."""
    for directory, controller in _list_cgroup_directories():
        limit_files, usage_file, prefix = _CGROUP_FILES[controller]
        for limit_file in limit_files:
            with suppress(OSError, ValueError):  # no such file, or "max"
                available = int((directory / limit_file).read_text())
                with suppress(OSError):  # sandboxes may expose only the limit
                    available -= int((directory / usage_file).read_text())
                    available += _read_page_cache_bytes(directory, prefix)
                yield available


def _read_page_cache_bytes(directory: Path, prefix: str) -> int:
    """Return the part of a cgroup's usage that the kernel reclaims before it kills a process."""
    statistics = dict(line.split() for line in (directory / "memory.stat").read_text().splitlines())
    return sum(int(statistics.get(prefix + key, 0)) for key in ("active_file", "inactive_file"))


def _list_cgroup_directories() -> Iterator[tuple[Path, str]]:
    """SLURM sets the limit on an ancestor, and a container may mount its own cgroup as the root."""
    with suppress(OSError):  # not Linux
        for line in _CGROUP_MEMBERSHIP.read_text().splitlines():
            _, controller, name = line.split(":", 2)
            if controller in _CGROUP_FILES:
                path = PurePosixPath(name.lstrip("/"))
                for ancestor in (path, *path.parents):
                    yield _CGROUP_ROOT / controller / ancestor, controller


def _read_slurm_memory() -> Iterator[int]:
    """Yield the job's unused allocation, which some clusters enforce without a cgroup."""

    def read_integer(name: str) -> int:
        value = os.environ.get(f"SLURM_{name}", "")
        return int(value) if value.isdecimal() else 0

    per_cpu_total = read_integer("MEM_PER_CPU") * read_integer("CPUS_ON_NODE")
    if mebibytes := read_integer("MEM_PER_NODE") or per_cpu_total:  # 0 means the whole node
        yield mebibytes * 2**20 - psutil.Process().memory_info().rss
