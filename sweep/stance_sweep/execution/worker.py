"""The code that runs in a worker process. It has few imports, so that a worker starts quickly."""

import ctypes
import gc
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil
from joblib.externals.loky import process_executor

from stance_sweep.core.errors import UserError
from stance_sweep.core.formatting import escape_text
from stance_sweep.core.records import Failure
from stance_sweep.features.cache import CacheError

if TYPE_CHECKING:
    from stance_sweep.training.evaluator import Evaluator, TrainingContext

_PR_SET_PDEATHSIG = 1
# loky treats growth of 300 MB as a leak and replaces the worker, but one LSTM trial needs more.
_MEMORY_LEAK_THRESHOLD_BYTES = 600e6
_MAX_REASON_LENGTH = 500
_MAX_TRACEBACK_LENGTH = 20_000
_load_context: Callable[[], TrainingContext]


def initialize_worker(load_context: Callable[[], TrainingContext], parent_pid: int) -> None:
    global _load_context
    _load_context = load_context
    process_executor._MAX_MEMORY_LEAK_SIZE = _MEMORY_LEAK_THRESHOLD_BYTES  # no public option
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the main process handles Ctrl-C
    if sys.platform == "linux":  # the thread below cannot run while a job holds the GIL
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    threading.Thread(target=_exit_with_parent, args=(parent_pid,), daemon=True).start()


def load_cluster_context(pickled_context: bytes, cache_directory: Path) -> TrainingContext:
    """Return the context with this cluster node's own `cache_directory` and device."""
    from stance_sweep.execution.device import choose_device

    context, configs = pickle.loads(pickled_context)
    device = choose_device(context.device, configs, context.declarations.components)
    # Nothing is evicted: this node cannot rebuild features from the main process's files.
    return replace(
        context, cache_directory=cache_directory, cache_limit_gb=float("inf"), device=device
    )


@dataclass(frozen=True)
class PickledCall:
    """A job's function and arguments, which Dask can forward without importing PyTorch."""

    payload: bytes

    def __call__(self, evaluator: Evaluator) -> Any:
        function, arguments = pickle.loads(self.payload)
        return function(evaluator, *arguments)


def load_evaluator() -> None:
    _get_evaluator()


def warm_up_worker(evaluator: Evaluator) -> None:
    """Return at once. Submitting this job starts a worker."""


def run_job(function: Callable, arguments: tuple) -> tuple[Any, int]:
    """Return the job's result, and the growth in resident bytes if the job built features."""
    evaluator = _get_evaluator()
    cache = evaluator.cache
    initial_build_count = cache and cache.build_count
    initial_bytes = _get_resident_bytes()
    result = call_job_function(evaluator, function, arguments)
    evaluator.release_final_pipeline()  # it can take gigabytes, and the cache has its features
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)  # return a large trial's memory to the system
    has_built_features = cache and cache.build_count != initial_build_count
    return result, _get_resident_bytes() - initial_bytes if has_built_features else 0


def call_job_function(evaluator: Evaluator, function: Callable, arguments: tuple) -> Any:
    """Call `function` on one thread, and convert an exception to a `Failure`.

    `UserError` and `CacheError` propagate, since bad input or a full disk would fail every job.
    """
    try:
        with limit_to_one_thread():
            return function(evaluator, *arguments)
    except UserError, CacheError:
        raise
    except (Exception, SystemExit) as error:
        # PostgreSQL cannot store a NUL, and neither database can store a lone surrogate.
        reason = escape_text(f"{type(error).__name__}: {error}")[:_MAX_REASON_LENGTH]
        return Failure(reason, escape_text(traceback.format_exc())[-_MAX_TRACEBACK_LENGTH:])


@contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """Fix the order of floating-point sums, so that results do not depend on the core count."""
    import torch

    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    try:
        with _find_thread_pools(len(sys.modules)).limit(limits=1):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(thread_count)


@lru_cache(1)
def _find_thread_pools(module_count: int) -> Any:
    """Scan the loaded libraries. `module_count` is the cache key: only an import adds a pool."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@lru_cache(1)
def _get_evaluator() -> Evaluator:
    gc.disable()  # collection would take a fifth of the import time, and free nothing
    from stance_sweep.training.evaluator import Evaluator

    gc.freeze()
    gc.enable()
    return Evaluator(_load_context())


def _get_resident_bytes() -> int:
    return psutil.Process().memory_info().rss


def _exit_with_parent(parent_pid: int) -> None:
    """Poll the parent itself: on Windows, `getppid` does not change when the parent exits."""
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    os._exit(1)
