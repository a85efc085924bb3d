"""The search of `auto`: the steps of a sweep, with a time budget in place of a trial count."""

from dataclasses import replace
from functools import partial

from stance_sweep.data.corpus import Corpus
from stance_sweep.execution.capacity import resolve_worker_count
from stance_sweep.execution.resources import Resources
from stance_sweep.features.gensim_install import MISSING_GENSIM_MESSAGE, is_gensim_installed
from stance_sweep.progress import Observer
from stance_sweep.search.distributions import Choice
from stance_sweep.search.space import SearchSpace
from stance_sweep.search.space_files import load_space
from stance_sweep.storage.study_record import AUTO_SPACE_NAME, INPUTS_EXCLUDED_FROM_AUTO
from stance_sweep.storage.workspace import Workspace
from stance_sweep.training.costs import CostModel
from stance_sweep.training.evaluator import TrainingContext
from stance_sweep.workflows.budget import (
    FALLBACKS_DEADLINE,
    FOLDS_DEADLINE,
    TRIALS_DEADLINE,
    TimeBudget,
)
from stance_sweep.workflows.model_selection import SelectionDeadlines, update_selection
from stance_sweep.workflows.options import SweepOptions
from stance_sweep.workflows.studies.session import open_session
from stance_sweep.workflows.trials import list_pending_trials, run_trials


def run_auto_sweep(
    corpus: Corpus,
    budget: TimeBudget,
    workspace: Workspace,
    study_name: str | None,
    observer: Observer,
    *,
    metric: str | None,
    other_posts: bool,
    worker_count: int | None,
) -> str:
    """Run the trials and the model selection that fit in `budget`, and return the study's name."""
    space = _build_space(other_posts, observer)
    options = SweepOptions(1, Resources(worker_count), metric=metric, screen=False)

    def pin_encoders(space: SearchSpace, context: TrainingContext) -> SearchSpace:
        test_ratio = 0 if corpus.test is None else len(corpus.test) / len(corpus.train)
        return budget.select_encoders(
            space, CostModel(context), resolve_worker_count(worker_count), test_ratio, observer
        )

    with (
        open_session(
            corpus, space, options, workspace, study_name, observer, pin_encoders
        ) as session,
        session.open_executor(options.resources) as executor,
    ):
        store = session.store
        sampler = session.create_sampler()
        costs = CostModel(session.context)
        stored_trials = session.stored_trials
        executor.start_workers(executor.worker_count)

        new_trials = budget.sample_trials(sampler, stored_trials, costs, executor.worker_count)
        total = sampler.trial_count
        pending = list_pending_trials(stored_trials, total, retry_failed=True) + new_trials
        session.start_run(executor, sampler, new_trials, [t.config for t in pending], total)
        store.set_unused_encoders(budget.encoder_reasons)

        budget.start_trials()
        has_time = partial(budget.has_time, TRIALS_DEADLINE)
        finished_count = run_trials(
            store, sampler, executor, costs, pending, total, has_time=has_time
        )
        if finished_count < total:
            observer.say(f"The time for trials ran out after {finished_count:,}.")

        if any(trial.scores for trial in store.get_trials()):
            deadlines = SelectionDeadlines(
                has_time_for_candidates=partial(budget.has_time, FOLDS_DEADLINE),
                has_time_for_fallbacks=partial(budget.has_time, FALLBACKS_DEADLINE),
            )
            update_selection(store, executor, deadlines=deadlines, will_refit=True)
    return store.name


def _build_space(other_posts: bool, observer: Observer) -> SearchSpace:
    """Return the `extended` preset, restricted to what `auto` may use."""
    space = load_space("extended")
    name = AUTO_SPACE_NAME
    distributions = dict(space.distributions)
    if not is_gensim_installed():
        distributions["head"] = Choice(tuple(f for f in space.get_bounds("head") if f != "mlp"))
        observer.say(f"Left out head = mlp: it {MISSING_GENSIM_MESSAGE}")
    if not other_posts:
        distributions["other_posts"] = Choice((0.0,))
        name += "-single-posts"
    # In a stored study's space, these inputs would be enabled by default.
    disabled = dict.fromkeys(INPUTS_EXCLUDED_FROM_AUTO, 0.0)
    initial_trials = [{**params, **disabled} for params in space.initial_trials]
    return replace(space, name=name, distributions=distributions, initial_trials=initial_trials)
