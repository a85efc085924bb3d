"""The interface between the `Executor` and its backends."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol


@dataclass(frozen=True)
class Job:
    """A call of `function(evaluator, *arguments)` on a worker.

    `tag` identifies the job to the caller. The `Executor` sets `attempt` and `time_limit`.
    """

    function: Callable
    arguments: tuple
    tag: Any = None
    attempt: int = 1
    time_limit: float = math.inf


class WorkerDiedError(Exception):
    """A worker process exited while it was running a job."""


class Workers(Protocol):
    """A backend. It enforces `Job.time_limit`, and its futures have `add_done_callback`."""

    @property
    def worker_count(self) -> int: ...
    def submit(self, job: Job) -> Any: ...
    def get_result(self, future: Any) -> Any: ...
    def close(self) -> None: ...
