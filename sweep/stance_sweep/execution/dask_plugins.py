"""The code that runs in a Dask cluster's scheduler and workers.

A Dask worker runs each job in a child process, as the local backend does. A job that crashes, hangs
or holds the GIL therefore cannot take down a Dask worker, and concurrent sweeps are isolated.
"""

import asyncio
import multiprocessing
import shutil
import tempfile
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from distributed import Reschedule, SchedulerPlugin, WorkerPlugin, get_worker

from stance_sweep.core.arrays import Arrays
from stance_sweep.core.errors import UserError
from stance_sweep.execution.capacity import raise_file_limit
from stance_sweep.execution.jobs import Job
from stance_sweep.execution.local_workers import PoolClosedError, ProcessPool
from stance_sweep.execution.worker import load_cluster_context
from stance_sweep.features.cache import Cache


class SweepWorkerPlugin(WorkerPlugin):
    """One sweep's data and features. The scheduler sends it to current and future workers."""

    def __init__(self, pickled_context: bytes, features: dict[str, Arrays]) -> None:
        self.pickled_context = pickled_context
        self.features = features
        self.version = version("stance-sweep")

    async def setup(self, worker: Any) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="stance-sweep-", dir=worker.local_directory))
        self.pool = ProcessPool(partial(load_cluster_context, self.pickled_context, self.directory))
        if (worker_version := version("stance-sweep")) != self.version:
            raise UserError(
                f"a Dask worker has stance-sweep {worker_version}. Install {self.version} there."
            )
        # A daemon may not have children, which could be orphaned. Ours exit with their parent.
        multiprocessing.current_process().daemon = False
        raise_file_limit(worker.state.nthreads)
        await asyncio.to_thread(Cache(self.directory).import_entries, self.features)
        self.features = {}

    async def teardown(self, worker: Any) -> None:
        await asyncio.to_thread(self.pool.close)
        shutil.rmtree(self.directory, ignore_errors=True)


class CleanupSchedulerPlugin(SchedulerPlugin):
    """Removes a `SweepWorkerPlugin` when its client disconnects, even after SIGKILL."""

    def __init__(self, name: str, client_id: str) -> None:
        self.name = name
        self.client_id = client_id

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self.client_id:
            self._removal_task = asyncio.create_task(self._remove_plugins(scheduler))

    async def _remove_plugins(self, scheduler: Any) -> None:
        if self.name in scheduler.worker_plugins:
            await scheduler.unregister_worker_plugin(None, self.name)
        scheduler.remove_plugin(self.name)


def run_job(plugin_name: str, job: Job) -> Any:
    plugin: Any = get_worker().plugins[plugin_name]
    try:
        return plugin.pool.run_job(job)
    except PoolClosedError:  # this worker is shutting down, so the job has not failed
        raise Reschedule from None
