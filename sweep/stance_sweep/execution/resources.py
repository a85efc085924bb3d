"""The options of an `Executor`. Importing this module loads no numerical library."""

import re
from dataclasses import dataclass

from stance_sweep.core.errors import UserError, require_count


@dataclass(frozen=True)
class Resources:
    """Where jobs run. `time_limit` is in seconds per job, and may be `math.inf`."""

    worker_count: int | None = None
    device: str = "auto"
    dask_address: str | None = None
    time_limit: float = 3600

    def __post_init__(self) -> None:
        if self.worker_count is not None:
            require_count("workers", self.worker_count)
        if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", self.device):
            raise UserError(
                f"unknown device {self.device!r}. Choose from: auto, cpu, cuda, cuda:N."
            )
        if not self.time_limit > 0:
            raise UserError(f"time_limit must be greater than 0 seconds, got {self.time_limit}.")
