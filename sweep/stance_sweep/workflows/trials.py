"""The trial loop. It runs in the main process, which is the study's only writer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from stance_sweep.core.errors import TrialsFailingError, UserError
from stance_sweep.core.records import Evaluation, Failure, Trial
from stance_sweep.execution.executor import Executor
from stance_sweep.execution.jobs import Job
from stance_sweep.models.family import Fidelity
from stance_sweep.progress import Observer
from stance_sweep.search.sampling import Sampler
from stance_sweep.search.screening import group_for_screening
from stance_sweep.storage.study import StudyStore
from stance_sweep.training.costs import CostModel
from stance_sweep.training.evaluator import Evaluator

MAX_CONSECUTIVE_FAILURES = 8
# The last trials of each worker run slowest first, so that the workers finish together.
_SORTED_TRIALS_PER_WORKER = 6


def list_pending_trials(trials: Sequence[Trial], total: int, retry_failed: bool) -> list[Trial]:
    """Return those of the first `total` stored `trials` that still have to run."""
    # If no trial has ever completed, the cause was probably external and may have been fixed.
    retry_failed = retry_failed or not any(trial.scores for trial in trials)
    return [t for t in trials[:total] if not t.is_finished or (retry_failed and t.state == "FAIL")]


def run_trials(
    store: StudyStore,
    sampler: Sampler,
    executor: Executor,
    costs: CostModel,
    pending: list[Trial],
    total: int,
    *,
    should_screen: bool = False,
    has_time: Callable[[], bool] | None = None,
) -> int:
    """Run `pending`, then sample and run further trials until the study has `total`.

    Args:
        should_screen: Evaluate at low fidelity the pending trials that can form groups.
        has_time: Once this is false and a trial has completed, no further trial starts.

    Returns:
        The number of finished trials in the study.
    """
    store.release_running_trials()
    stored_trials = store.get_trials()
    recorder = _TrialRecorder(store, sampler, executor.observer, stored_trials)
    recorder.add_trials([trial for trial in pending if trial.number >= len(stored_trials)])
    executor.observer.begin("Trials", total, min(total, sampler.trial_count) - len(pending))

    def run_batches(
        batches: Iterable[list[Trial]], fidelity: Fidelity
    ) -> Iterator[tuple[Job, Any]]:
        def start_batch(batch: list[Trial]) -> Job:
            store.set_trial_state(batch, "RUNNING")
            tasks = [executor.context.make_validation_task(trial.config) for trial in batch]
            return Job(Evaluator.evaluate_tasks, (tasks, fidelity), tag=batch)

        return executor.run_jobs(
            map(start_batch, batches),
            lambda: recorder.best_score is None or not has_time or has_time(),
        )

    def iterate_trials(pending: list[Trial]) -> Iterator[Trial]:
        # Under a deadline the order is kept, since it decides which trials run at all.
        tail = len(pending) if has_time else -_SORTED_TRIALS_PER_WORKER * executor.worker_count
        yield from pending[:tail]
        yield from sorted(pending[tail:], key=lambda t: -costs.estimate_training_seconds(t.config))
        while sampler.trial_count < total and (trial := sampler.sample_trial()):
            recorder.add_trials([trial])
            yield trial

    try:
        if should_screen:
            groups = _list_screening_groups(store, sampler, costs, pending)
            screened_numbers: set[int] = set()
            for job, result in run_batches(groups, Fidelity.LOW):
                if isinstance(result, Failure):
                    recorder.record_screening_failure(job.tag)
                else:
                    recorder.record_evaluations(job.tag, result)
                    screened_numbers.update(trial.number for trial in job.tag)
            pending = [trial for trial in pending if trial.number not in screened_numbers]

        for job, result in run_batches(([t] for t in iterate_trials(pending)), Fidelity.FULL):
            if isinstance(result, Failure):
                recorder.record_failure(job.tag[0], result)
            else:
                recorder.record_evaluations(job.tag, result)
    except BaseException:
        # The next run releases them too, so do not wait for an unreachable database.
        store.database.reconnect_timeout = 0
        with suppress(OSError, UserError):
            store.release_running_trials()
        raise

    if recorder.failure_reasons and recorder.best_score is None:
        raise TrialsFailingError(
            f"every trial failed. The last error: {recorder.failure_reasons[-1]}"
        )
    finished_count = sum(trial.is_finished for trial in store.get_trials())
    if finished_count < total:
        store.set_last_run(replace(store.last_run, trial_count=finished_count))
    return finished_count


def _list_screening_groups(
    store: StudyStore, sampler: Sampler, costs: CostModel, pending: list[Trial]
) -> list[list[Trial]]:
    """Return the groups of at least two `pending` trials, slowest first."""
    unscreened_numbers = store.get_unscreened_trials()
    groups = group_for_screening(
        (trial for trial in pending if trial.number not in unscreened_numbers),
        sampler.space.declarations.components,
    )
    return sorted(
        (group for group in groups if len(group) > 1),
        key=lambda group: -costs.estimate_training_seconds(group[0].config) * len(group) ** 0.5,
    )


class _TrialRecorder:
    """Passes results to the store, the sampler and the observer, and counts failures."""

    def __init__(
        self, store: StudyStore, sampler: Sampler, observer: Observer, stored_trials: list[Trial]
    ) -> None:
        self._store = store
        self._sampler = sampler
        self._observer = observer
        self.best_score = max((t.score for t in stored_trials if t.scores), default=None)
        self.failure_reasons: list[str] = []  # since the last completed trial

    def add_trials(self, trials: list[Trial]) -> None:
        self._store.add_trials([(t, self._sampler.to_optuna_params(t.config)) for t in trials])

    def record_evaluations(self, trials: list[Trial], evaluations: list[Evaluation]) -> None:
        results = list(zip(trials, evaluations, strict=True))
        self._store.finish_trials(results)
        self.failure_reasons.clear()
        for trial, evaluation in results:
            self._sampler.record_score(trial.config, evaluation.score)
            self.best_score = max(self.best_score or 0, evaluation.score)
        self._advance_progress(len(trials))

    def record_screening_failure(self, trials: list[Trial]) -> None:
        """Mark `trials` for full fidelity. A resumed run must not regroup the remaining ones."""
        numbers = self._store.get_unscreened_trials() | {trial.number for trial in trials}
        self._store.set_unscreened_trials(numbers)
        self._store.set_trial_state(trials, "WAITING")

    def record_failure(self, trial: Trial, failure: Failure) -> None:
        self._store.finish_trials([(trial, failure)])
        self._observer.say(f"Trial {trial.number} failed: {failure.reason}")
        self._advance_progress(1)
        self.failure_reasons.append(failure.reason)
        # Allow more after a completed trial: a space can hold many invalid configurations.
        max_failures = MAX_CONSECUTIVE_FAILURES * (1 if self.best_score is None else 4)
        if len(self.failure_reasons) >= max_failures:
            raise TrialsFailingError(
                f"stopped after {len(self.failure_reasons)} failed trials in a row. The last: "
                f"{failure.reason}"
            )

    def _advance_progress(self, trial_count: int) -> None:
        note = "" if self.best_score is None else f"best validation score {self.best_score:.3f}"
        self._observer.advance(trial_count, note)
