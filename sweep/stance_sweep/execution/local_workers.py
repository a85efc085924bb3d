"""The backends on this machine: worker processes, or the current process."""

import os
import pickle
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from multiprocessing import resource_tracker
from typing import TYPE_CHECKING, Any

from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from stance_sweep.core.errors import UserError
from stance_sweep.core.formatting import format_duration
from stance_sweep.core.records import Failure
from stance_sweep.execution import worker
from stance_sweep.execution.capacity import raise_file_limit
from stance_sweep.execution.jobs import Job, WorkerDiedError

if TYPE_CHECKING:
    from stance_sweep.training.evaluator import Evaluator, TrainingContext

# A worker that retains this much after building features is replaced before another kind of job.
MAX_RETAINED_BYTES = 250e6
_WORKER_ENVIRONMENT = {
    **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS", "NUMBA")},
    "VECLIB_MAXIMUM_THREADS": "1",  # Apple's Accelerate, which threadpoolctl cannot limit
    "TOKENIZERS_PARALLELISM": "false",
    # glibc would unmap each large tensor, and fault its pages in again for the next one.
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    # Small cached blocks between freed tensors would fragment the heap.
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0",
    # oneDNN has two caches of compiled code per batch shape, with 1,024 entries by default.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "384",
    "LRU_CACHE_CAPACITY": "64",
}


class InProcessWorkers:
    """Runs each job during `submit`. It cannot enforce a time limit."""

    worker_count = 1

    def __init__(self, evaluator: Evaluator) -> None:
        self._evaluator = evaluator

    def submit(self, job: Job) -> Future:
        future: Future = Future()
        future.set_result(worker.call_job_function(self._evaluator, job.function, job.arguments))
        return future

    def get_result(self, future: Future) -> Any:
        return future.result()

    def close(self) -> None:
        pass


class LocalWorkers:
    """Runs jobs in worker processes. One thread supervises each, so they start concurrently."""

    def __init__(self, context: TrainingContext, worker_count: int) -> None:
        if (allowed_count := raise_file_limit(worker_count)) < worker_count:
            raise UserError(
                f"the system's limit on open files (ulimit -n) allows {allowed_count} workers, not "
                f"{worker_count}. Lower --workers, or have the limit raised."
            )
        self.worker_count = worker_count
        self._pool = ProcessPool(partial(pickle.loads, pickle.dumps(context)))
        self._threads = ThreadPoolExecutor(worker_count)

    def submit(self, job: Job) -> Future:
        return self._threads.submit(self._pool.run_job, job)

    def get_result(self, future: Future) -> Any:
        return future.result()

    def close(self) -> None:
        self._pool.close()
        self._threads.shutdown(cancel_futures=True)


class PoolClosedError(Exception):
    """The pool was closed before or during a job."""


class ProcessPool:
    """Worker processes that start on demand, one for each thread that calls `run_job`."""

    def __init__(self, load_context: Callable[[], TrainingContext]) -> None:
        self._load_context = load_context
        self._processes_by_thread: dict[int, _WorkerProcess] = {}
        self._lock = threading.Lock()
        self._is_closed = False
        # loky warns when it replaces a worker that leaks memory, which needs no action.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs")

    def run_job(self, job: Job) -> Any:
        process = self._get_process(job)
        try:
            return process.run_job(job)
        except Exception as error:
            if self._is_closed:
                raise PoolClosedError from None
            if isinstance(error, BrokenProcessPool):
                process.kill()
                raise WorkerDiedError from None
            raise

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        for process in self._processes_by_thread.values():
            process.kill()

    def _get_process(self, job: Job) -> _WorkerProcess:
        thread_id = threading.get_ident()
        process = self._processes_by_thread.get(thread_id)
        if process and process.needs_restart(job):
            process.kill()
        with self._lock:
            if self._is_closed:
                raise PoolClosedError
            if process is None or process.is_killed:
                process = _WorkerProcess(self._load_context)
                self._processes_by_thread[thread_id] = process
        return process


class _WorkerProcess:
    """A loky executor with one process, so that a crash or a kill affects only one job."""

    def __init__(self, load_context: Callable[[], TrainingContext]) -> None:
        self._executor = ProcessPoolExecutor(
            1,
            initializer=worker.initialize_worker,
            initargs=(load_context, os.getpid()),
            env=_WORKER_ENVIRONMENT,
        )
        self._lock = threading.Lock()
        self._last_function: Callable | None = None
        self._retained_bytes = 0
        self.is_killed = False

    def needs_restart(self, job: Job) -> bool:
        return self._retained_bytes > MAX_RETAINED_BYTES and job.function != self._last_function

    def run_job(self, job: Job) -> Any:
        if self._last_function is None:  # imports do not count towards the time limit
            self._submit_call(worker.load_evaluator).result()
        self._last_function = job.function
        future = self._submit_call(worker.run_job, job.function, job.arguments)
        if not wait([future], min(job.time_limit, threading.TIMEOUT_MAX)).done:
            self.kill()
            return Failure(f"it passed the time limit of {format_duration(job.time_limit)}")
        result, retained_bytes = future.result()
        self._retained_bytes += retained_bytes
        return result

    def kill(self) -> None:
        with self._lock:
            self.is_killed = True
            self._executor.shutdown(kill_workers=True)

    def _submit_call(self, function: Callable, *arguments: Any) -> Future:
        with self._lock, _block_sigint():
            return self._executor.submit(function, *arguments)


@contextmanager
def _block_sigint() -> Iterator[None]:
    """Block SIGINT in this thread. A process that starts meanwhile inherits the signal mask."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # starting it later would unblock the signal
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
