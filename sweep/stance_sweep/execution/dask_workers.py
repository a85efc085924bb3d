"""The Dask backend. Importing this module does not need the distributed extra."""

import asyncio
import logging
import math
import pickle
import time
import uuid
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from stance_sweep.core.arrays import Arrays
from stance_sweep.core.errors import UserError, describe_missing_extra
from stance_sweep.core.records import TrialConfig
from stance_sweep.execution.jobs import Job, WorkerDiedError
from stance_sweep.execution.worker import PickledCall
from stance_sweep.progress import Observer

if TYPE_CHECKING:
    from stance_sweep.training.evaluator import TrainingContext

_POLL_SECONDS = 1
_LOST_SCHEDULER_MESSAGE = (
    "lost the Dask scheduler. All that finished is kept; run the same command to resume."
)


def connect_to_scheduler(address: str) -> Any:
    """Return a Dask client. The cluster cleans up when it closes or when this process exits."""
    try:
        from distributed import Client
    except ImportError:
        raise UserError(f"--dask {describe_missing_extra('distributed')}") from None
    logging.getLogger("distributed.client").addFilter(_is_not_cancellation)
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise UserError(
            f"cannot reach a Dask scheduler at {address}: {error}. Start one, or check the "
            "address, which looks like tcp://HOST:8786."
        ) from None


def _is_not_cancellation(record: logging.LogRecord) -> bool:
    """Filter out the traceback that Dask logs when a client closes while it reconnects."""
    return not (record.exc_info and record.exc_info[0] is asyncio.CancelledError)


class DaskWorkers:
    """Runs one job per cluster thread. `configs` resolve `device="auto"` on each node."""

    def __init__(
        self,
        client: Any,
        context: TrainingContext,
        configs: list[TrialConfig],
        features: dict[str, Arrays],
        observer: Observer,
    ) -> None:
        from stance_sweep.execution import dask_plugins

        self._client = client
        self._observer = observer
        self._run_job = dask_plugins.run_job
        self._plugin_name = f"stance-sweep-{uuid.uuid4().hex}"
        self._thread_count = -1
        self._last_poll_time = -math.inf
        # Pickled here, so that neither the scheduler nor a Dask worker imports PyTorch.
        worker_plugin = dask_plugins.SweepWorkerPlugin(pickle.dumps((context, configs)), features)
        cleanup_plugin = dask_plugins.CleanupSchedulerPlugin(self._plugin_name, client.id)
        try:
            client.register_plugin(cleanup_plugin, name=self._plugin_name)
            client.register_plugin(worker_plugin, name=self._plugin_name)
        except ImportError as error:
            raise UserError(
                f"the cluster cannot load stance-sweep: {error}. Install it for the scheduler "
                "and for every worker."
            ) from None
        while not self._count_threads():
            time.sleep(_POLL_SECONDS)

    @property
    def worker_count(self) -> int:
        # While the cluster has no worker, one job waits on the scheduler for the next to join.
        return max(self._count_threads(), 1)

    def submit(self, job: Job) -> Any:
        self._require_scheduler()
        call = PickledCall(pickle.dumps((job.function, job.arguments)))
        remote_job = replace(job, function=call, arguments=(), tag=None)
        return self._client.submit(self._run_job, self._plugin_name, remote_job, pure=False)

    def get_result(self, future: Any) -> Any:
        from distributed import KilledWorker

        if future.cancelled():
            raise ConnectionError(_LOST_SCHEDULER_MESSAGE)
        try:
            return future.result()
        except KilledWorker:
            raise WorkerDiedError from None
        finally:
            future.release()  # otherwise Dask would rerun the job if its worker left

    def close(self) -> None:
        self._client.close()

    def _count_threads(self) -> int:
        if time.monotonic() - self._last_poll_time >= _POLL_SECONDS:
            self._require_scheduler()
            try:
                thread_count = sum(self._client.nthreads().values())
            except OSError:
                raise ConnectionError(_LOST_SCHEDULER_MESSAGE) from None
            if not thread_count and self._thread_count:
                self._observer.say("The Dask cluster has no workers. Waiting for one to join.")
            self._thread_count = thread_count
            self._last_poll_time = time.monotonic()
        return self._thread_count

    def _require_scheduler(self) -> None:
        if self._client.status != "running":
            raise ConnectionError(_LOST_SCHEDULER_MESSAGE)
