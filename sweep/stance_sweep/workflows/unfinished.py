"""List the work that a study's trials left undone, from its stored state."""

from collections.abc import Iterable, Iterator

from stance_sweep.ensemble.unfinished import UnfinishedWork
from stance_sweep.storage.study import StudyStore

MORE_MINUTES_STEP = "Repeat auto with a larger --minutes."
_MAX_LISTED_NAMES = 5


def list_unfinished_search(store: StudyStore) -> Iterator[UnfinishedWork]:
    """Yield the unused encoders, the waiting trials and the failed trials."""
    trials = store.get_trials()
    is_auto = store.record.is_auto
    used_values = {value for trial in trials for value in trial.config.params.values()}
    for name, work in store.get_unused_encoders().items():
        if name not in used_values:
            yield work
    # auto lowers its run's total to the number of trials that it had time for.
    total = len(trials) if is_auto else store.last_run.trial_count
    if (waiting_count := total - sum(trial.is_finished for trial in trials)) > 0:
        yield UnfinishedWork(
            "trials",
            f"{waiting_count:,} of {total:,} trials have not run.",
            MORE_MINUTES_STEP if is_auto else "Repeat the run command.",
        )
    if failed := [f"trial {trial.number}" for trial in trials if trial.state == "FAIL"]:
        retry = "Repeat auto" if is_auto else "Repeat run with --retry-failed"
        yield UnfinishedWork(
            "failed_trials",
            f"{len(failed):,} of {len(trials):,} trials failed ({join_names(failed)}).",
            f"stance-sweep status gives the causes. {retry} to retry them.",
        )


def join_names(names: Iterable[str]) -> str:
    """Join the first few `names`, and count the others."""
    names = list(names)
    listed = ", ".join(names[:_MAX_LISTED_NAMES])
    other_count = len(names) - _MAX_LISTED_NAMES
    return f"{listed} and {other_count:,} more" if other_count > 0 else listed
