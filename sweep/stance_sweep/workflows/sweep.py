"""The `run` workflow: open the study, sample and run its trials, then select a model."""

from stance_sweep.core.formatting import format_duration
from stance_sweep.core.records import Trial
from stance_sweep.data.corpus import Corpus
from stance_sweep.progress import Observer
from stance_sweep.search.coverage import get_covering_configs
from stance_sweep.search.sampling import Sampler
from stance_sweep.search.space import SearchSpace
from stance_sweep.storage.workspace import Workspace
from stance_sweep.training.costs import CostModel
from stance_sweep.workflows.model_selection import update_selection
from stance_sweep.workflows.options import SweepOptions
from stance_sweep.workflows.studies.session import open_session
from stance_sweep.workflows.trials import list_pending_trials, run_trials

# Without screening, sample this many trials in advance to find their features and their cost.
_PRESAMPLED_TRIAL_COUNT = 200
# TPE's first trials are random, so they can be sampled before there are results.
_TPE_STARTUP_TRIALS = 10
_SCREENING_THRESHOLD_SECONDS = 30
_LONG_RUN_THRESHOLD_SECONDS = 600


def run_sweep(
    corpus: Corpus,
    space: SearchSpace,
    options: SweepOptions,
    workspace: Workspace,
    study_name: str | None,
    observer: Observer,
) -> str:
    """Bring the study to `options.trials` finished trials, and return its name."""
    total = options.trials
    with (
        open_session(corpus, space, options, workspace, study_name, observer) as session,
        session.open_executor(options.resources) as executor,
    ):
        store = session.store
        sampler = session.create_sampler()
        costs = CostModel(session.context)
        stored_trials = session.stored_trials
        executor.start_workers(total - sum(trial.is_finished for trial in stored_trials[:total]))

        can_screen = options.screen is not False and not sampler.is_adaptive
        new_trials = _presample_trials(sampler, total, can_screen)
        pending = list_pending_trials(stored_trials, total, options.retry_failed) + new_trials
        seconds = sum(costs.estimate_training_seconds(t.config) for t in stored_trials + new_trials)
        should_screen = can_screen and (options.screen or seconds >= _SCREENING_THRESHOLD_SECONDS)

        configs = [trial.config for trial in pending]
        if options.resources.dask_address and sampler.trial_count < total:
            # A cluster cannot build the features of trials that are sampled later.
            configs += get_covering_configs(session.space)
        session.start_run(executor, sampler, new_trials, configs, total)
        if pending and not should_screen:
            remaining_count = len(pending) + max(total - sampler.trial_count, 0)
            _warn_about_duration(costs, pending, remaining_count / executor.worker_count, observer)

        store.set_unused_encoders({})
        finished_count = run_trials(
            store, sampler, executor, costs, pending, total, should_screen=should_screen
        )
        if finished_count < total:
            observer.say(
                f"The space is exhausted: it has only {finished_count:,} distinct configs."
            )

        selection = store.get_selection()
        complete_count = sum(bool(trial.scores) for trial in store.get_trials())
        is_selection_current = selection and selection.trials_seen == complete_count
        if options.confirm and complete_count and not is_selection_current:
            update_selection(store, executor)
    return store.name


def _presample_trials(sampler: Sampler, total: int, can_screen: bool) -> list[Trial]:
    if sampler.is_adaptive:
        total = min(total, _TPE_STARTUP_TRIALS)
    elif not can_screen:
        total = min(total, sampler.trial_count + _PRESAMPLED_TRIAL_COUNT)
    trials = []
    while sampler.trial_count < total and (trial := sampler.sample_trial()):
        trials.append(trial)
    return trials


def _warn_about_duration(
    costs: CostModel, pending: list[Trial], trials_per_worker: float, observer: Observer
) -> None:
    mean_seconds = sum(costs.estimate_training_seconds(t.config) for t in pending) / len(pending)
    if (seconds := mean_seconds * trials_per_worker) > _LONG_RUN_THRESHOLD_SECONDS:
        observer.say(
            f"This will take roughly {format_duration(seconds)}. Without --exact or tpe, the same "
            "number of trials is screened many times faster."
        )
