"""Progress display on standard error, and the handling of Ctrl-C."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from stance_sweep.core.formatting import escape_text, format_duration
from stance_sweep.progress import Observer

_LOG_INTERVAL_SECONDS = 10
_INTERRUPTED_EXIT_CODE = 130


class _LogObserver(Observer):
    """Prints progress as plain lines, at most one per _LOG_INTERVAL_SECONDS."""

    def say(self, line: str) -> None:
        print(escape_text(line), file=sys.stderr, flush=True)

    def begin(self, title: str, total: int, done: int = 0) -> None:
        self._title = title
        self._total = total
        self._completed = self._initially_completed = done
        self._start_time = self._last_log_time = time.monotonic()

    def advance(self, count: int = 1, note: str = "") -> None:
        self._completed += count
        elapsed = time.monotonic() - self._start_time
        if self._completed < self._total:
            seconds_per_item = elapsed / (self._completed - self._initially_completed)
            timing = f"{format_duration(seconds_per_item * (self._total - self._completed))} left"
        else:
            timing = f"in {format_duration(elapsed)}"
        counts = f"{self._completed:,}/{self._total:,}"
        self._show_status(", ".join(filter(None, [counts, timing, note])))

    def _show_status(self, status: str) -> None:
        now = time.monotonic()
        if self._completed == self._total or now - self._last_log_time > _LOG_INTERVAL_SECONDS:
            self._last_log_time = now
            self.say(f"{self._title}: {status}")


class _ProgressBarObserver(_LogObserver):
    """Draws a progress bar for each stage in a terminal."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, SpinnerColumn

        columns = (SpinnerColumn(), "{task.description}", BarColumn(24), "{task.fields[status]}")
        console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self.progress = Progress(*columns, console=console, refresh_per_second=4)

    def say(self, line: str) -> None:
        self.progress.console.print(escape_text(line), soft_wrap=True)

    def begin(self, title: str, total: int, done: int = 0) -> None:
        super().begin(title, total, done)
        self._task_id = self.progress.add_task(
            title, total=total, completed=done, status=f"{done:,}/{total:,}", visible=total > 0
        )

    def _show_status(self, status: str) -> None:
        self.progress.update(self._task_id, completed=self._completed, status=status)


@contextmanager
def show_progress(resumable: bool = True) -> Iterator[Observer]:
    """Yield an observer for standard error, and exit with 130 if the block is interrupted.

    With `resumable`, the exit message says that the same command resumes the work.
    """
    try:
        if sys.stderr.isatty():
            observer = _ProgressBarObserver()
            with observer.progress:
                yield observer
        else:
            yield _LogObserver()
    except BaseException as error:
        if not _is_caused_by_interrupt(error):
            raise
        hint = " All that finished is kept; run the same command to resume." if resumable else ""
        print(f"Stopped.{hint}", file=sys.stderr)
        sys.exit(_INTERRUPTED_EXIT_CODE)


def _is_caused_by_interrupt(error: BaseException | None) -> bool:
    """Search the chain of `error`: an interrupted import may raise a different exception."""
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__cause__ or error.__context__
    return error is not None
