"""Run jobs in this process, on local worker processes or on a Dask cluster."""

import math
import queue
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from typing import Any, Self

from joblib import cpu_count

from stance_sweep.core.arrays import Array
from stance_sweep.core.errors import UserError
from stance_sweep.core.records import Failure, TrialConfig
from stance_sweep.data.splits import Split
from stance_sweep.execution.capacity import resolve_worker_count
from stance_sweep.execution.dask_workers import DaskWorkers, connect_to_scheduler
from stance_sweep.execution.device import choose_device
from stance_sweep.execution.jobs import Job, WorkerDiedError, Workers
from stance_sweep.execution.local_workers import InProcessWorkers, LocalWorkers
from stance_sweep.execution.resources import Resources
from stance_sweep.execution.worker import warm_up_worker
from stance_sweep.features.dependencies import FeatureDependency
from stance_sweep.features.pretrained_model import Hardware
from stance_sweep.models.families import get_family
from stance_sweep.progress import SILENT, Observer
from stance_sweep.training.evaluator import Evaluator, TrainingContext

MAX_ATTEMPTS = 3
# A cluster can gain workers while no job finishes.
_POLL_SECONDS = 0.5


class Executor(ExitStack):
    """A context manager that owns the workers. Call `prepare_features`, then `run_jobs`.

    Jobs run in this process if `is_short`, or if there is no cache through which workers could
    share features. That also needs an infinite time limit, since only a process can be killed.

    Args:
        context: The data that every worker receives.
        resources: The worker count, device, cluster and time limit.
        configs: Representative configurations, which resolve `device="auto"`.
        observer: Receives progress and messages.
        is_short: Whether the jobs would finish before worker processes had started.
    """

    def __init__(
        self,
        context: TrainingContext,
        resources: Resources,
        configs: Sequence[TrialConfig],
        observer: Observer = SILENT,
        *,
        is_short: bool = False,
    ) -> None:
        super().__init__()
        self.context = context
        self.resources = resources
        self.observer = observer
        self._configs = list(configs)
        self._cache = context.open_cache()
        self._is_in_process = resources.time_limit == math.inf and (is_short or not self._cache)
        self._cluster: Workers | None = None

    def __enter__(self) -> Self:
        resources = self.resources
        if resources.dask_address:
            # Report a wrong address before the features are built.
            connect_to_scheduler(resources.dask_address).close()
        device = choose_device(
            "cpu" if resources.dask_address else resources.device,
            self._configs,
            self.context.declarations.components,
            log=self.observer.say,
        )
        local_context = replace(self.context, device=device)
        self.evaluator = Evaluator(local_context)
        self.push(self._trim_cache)
        self._local: Workers
        if self._is_in_process:
            self._local = InProcessWorkers(self.evaluator)
        else:
            worker_count = resolve_worker_count(resources.worker_count, self.observer)
            self._local = LocalWorkers(local_context, worker_count)
        self.callback(self._local.close)
        self._cluster_stack = self.enter_context(ExitStack())
        return self

    @property
    def worker_count(self) -> int:
        """The number of jobs that can run at once. A cluster counts after `prepare_features`."""
        return (self._cluster or self._local).worker_count

    def start_workers(self, job_count: int) -> None:
        """Start local workers for `job_count` jobs, so that their imports overlap other work."""
        if not self.resources.dask_address:
            for _ in range(min(self._local.worker_count, job_count)):
                self._local.submit(Job(warm_up_worker, ()))

    def prepare_features(
        self, configs: Iterable[TrialConfig], splits: Sequence[Split], *, is_lazy: bool = False
    ) -> None:
        """Cache the features of `configs` for each of `splits`, and send them to any cluster.

        With `is_lazy`, local jobs build their own features, except for pretrained encodings.
        Each call replaces the features that the cluster has.
        """
        self._cluster_stack.close()
        dask_address = self.resources.dask_address
        features = {}
        if self._cache:
            dependencies = self._list_dependencies(configs)
            entry_names = self._encode_posts([d for d in dependencies if d.is_encoding])
            if dask_address or not is_lazy:
                others = [d for d in dependencies if not d.is_encoding]
                entry_names |= self._build_features(others, splits)
            if dask_address:
                features = self._cache.export_entries(entry_names)
        if dask_address:
            client = self._cluster_stack.enter_context(closing(connect_to_scheduler(dask_address)))
            context = replace(self.context, device=self.resources.device)
            self._cluster = DaskWorkers(client, context, self._configs, features, self.observer)

    def run_jobs(
        self, jobs: Iterable[Job], has_time: Callable[[], bool] | None = None
    ) -> Iterator[tuple[Job, Any]]:
        """Yield each job with its result or its `Failure`, in order of completion.

        The next of `jobs` is taken only when a worker is free, and only while `has_time()`.
        """
        workers = self._cluster if self.resources.dask_address else self._local
        assert workers, "prepare_features connects to the cluster"
        return _dispatch_jobs(workers, jobs, self.resources.time_limit, has_time)

    def _list_dependencies(self, configs: Iterable[TrialConfig]) -> list[FeatureDependency]:
        """Return the distinct dependencies of `configs`, slowest first."""
        components = self.context.declarations.components
        dependencies = dict.fromkeys(
            dependency
            for config in configs
            for dependency in get_family(config, components).get_dependencies(config)
        )
        return sorted(dependencies, key=lambda dependency: dependency.priority)

    def _encode_posts(self, dependencies: Sequence[FeatureDependency]) -> set[str]:
        """Encode on threads, which share one copy of a model. Return the cache entries' names."""
        evaluator = Evaluator(self.context)
        assert evaluator.cache
        features = evaluator.make_pipeline(self.context.splits.validation.train_indices)
        features.store.hardware = Hardware(
            self.resources.worker_count or cpu_count(), self.evaluator.context.device, self.observer
        )
        for dependency in dependencies:
            dependency.build_feature(features)
        return evaluator.cache.used_entries

    def _build_features(
        self, dependencies: Sequence[FeatureDependency], splits: Sequence[Split]
    ) -> set[str]:
        """Build `dependencies` on this machine. Return the cache entries' names."""
        jobs = [
            Job(_build_dependency, (dependency, split.train_indices), dependency)
            for dependency in dependencies
            for split in splits
        ]
        entry_names: set[str] = set()
        messages: set[str] = set()
        self.observer.begin("Features", len(jobs))
        # The time limit is for training: many trials share a feature, and none can run without it.
        for job, result in _dispatch_jobs(self._local, jobs, math.inf):
            if isinstance(result, Failure):
                raise UserError(f"cannot build {job.tag}: {result.reason}")
            job_entry_names, message = result
            entry_names |= job_entry_names
            if message:
                messages.add(message)
            self.observer.advance()
        for message in sorted(messages):
            self.observer.say(message)
        return entry_names

    def _trim_cache(self, error_type: object, *_: object) -> None:
        # An interrupted run keeps the temporary entries that it needs to resume.
        if self._cache and not error_type:
            self._cache.evict_transient_entries()


def _build_dependency(
    evaluator: Evaluator, dependency: FeatureDependency, train_indices: Array
) -> tuple[set[str], str | None]:
    """Return the names of the cache entries that hold `dependency`, and a message for the user."""
    assert evaluator.cache
    evaluator.cache.used_entries.clear()
    message = dependency.build_feature(evaluator.make_pipeline(train_indices))
    return set(evaluator.cache.used_entries), message


def _dispatch_jobs(
    workers: Workers,
    jobs: Iterable[Job],
    time_limit: float,
    has_time: Callable[[], bool] | None = None,
) -> Iterator[tuple[Job, Any]]:
    """Keep every worker busy, and retry a job whose worker died up to `MAX_ATTEMPTS` in total."""
    pending = iter(jobs)
    running: dict[Any, Job] = {}
    finished: queue.SimpleQueue = queue.SimpleQueue()

    def submit_job(job: Job) -> None:
        future = workers.submit(job)
        running[future] = job
        future.add_done_callback(finished.put)

    while True:
        while (
            len(running) < workers.worker_count
            and (not has_time or has_time())
            and (job := next(pending, None))
        ):
            submit_job(replace(job, time_limit=time_limit))
        if not running:
            return
        try:
            future = finished.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            continue
        job = running.pop(future)
        try:
            result = workers.get_result(future)
        except WorkerDiedError:
            if job.attempt < MAX_ATTEMPTS:
                submit_job(replace(job, attempt=job.attempt + 1))
                continue
            result = Failure(f"its worker died {MAX_ATTEMPTS} times; it may have run out of memory")
        yield job, result
