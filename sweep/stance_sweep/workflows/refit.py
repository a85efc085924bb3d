"""Train a selected ensemble on all labelled rows."""

from dataclasses import replace

from stance_sweep.core.errors import UserError
from stance_sweep.core.records import Failure, TrialConfig
from stance_sweep.data.corpus import Corpus
from stance_sweep.data.splits import DataSplits, Splitter
from stance_sweep.execution.executor import Executor
from stance_sweep.execution.jobs import Job
from stance_sweep.execution.resources import Resources
from stance_sweep.execution.worker import limit_to_one_thread
from stance_sweep.features.cache import Cache
from stance_sweep.inference.fallbacks import add_fallbacks
from stance_sweep.inference.model import Model
from stance_sweep.progress import SILENT, Observer
from stance_sweep.search.recipes import Recipe, create_refit_splits
from stance_sweep.training.costs import CostModel
from stance_sweep.training.evaluator import Evaluator, TrainingContext

# Worker processes must save this much time to make up for their start.
_PARALLEL_THRESHOLD_SECONDS = 8


def train_final_model(
    corpus: Corpus,
    recipe: Recipe,
    cache: Cache | None,
    resources: Resources,
    observer: Observer = SILENT,
) -> Model:
    """Train the members of `recipe` and of its fallback models, in parallel if that is faster."""
    splits = create_config_splits(recipe.selected_ensemble.ensemble.members[0].config, corpus)
    context = TrainingContext.from_corpus(corpus, recipe.declarations, splits, cache, recipe.metric)
    context = replace(context, test_posts=corpus.test)
    selected = add_fallbacks(recipe.selected_ensemble, recipe.declarations, corpus)
    configs = [member.config for member in selected.members]
    costs = CostModel(context)
    seconds = {m.key: costs.estimate_training_seconds(m.config, m.epochs) for m in selected.members}
    jobs = [
        Job(Evaluator.fit_task, (context.make_refit_task(m.config, m.epochs),), tag=m.key)
        for m in sorted(selected.members, key=lambda member: -seconds[member.key])
    ]
    is_short = sum(seconds.values()) - max(seconds.values()) <= _PARALLEL_THRESHOLD_SECONDS

    member_arrays = {}
    with Executor(context, resources, configs, observer, is_short=is_short) as executor:
        executor.prepare_features(configs, [splits.validation], is_lazy=True)
        observer.begin("Training", len(jobs))
        for job, result in executor.run_jobs(jobs):
            if isinstance(result, Failure):
                raise UserError(f"training failed: {result.reason}")
            member_arrays[job.tag] = result
            observer.advance()
    with limit_to_one_thread():
        return Model.from_trained(executor.evaluator, selected, member_arrays)


def create_config_splits(config: TrialConfig, corpus: Corpus) -> DataSplits:
    """Split `corpus` as `config` specifies, for a model that has no study."""
    return create_refit_splits(Splitter(config["split"], config["split_seed"]), corpus)
