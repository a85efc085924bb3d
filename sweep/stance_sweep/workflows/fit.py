"""Fitting a final model from a study's selected ensemble, its baseline, or configurations."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from stance_sweep.analysis.out_of_fold_posts import OutOfFoldPosts
from stance_sweep.analysis.performance_summary import PerformanceSummary
from stance_sweep.core.errors import UserError
from stance_sweep.data.corpus import Corpus
from stance_sweep.execution.resources import Resources
from stance_sweep.features.cache import Cache
from stance_sweep.inference.model import Model
from stance_sweep.progress import SILENT, Observer
from stance_sweep.search.recipes import Recipe
from stance_sweep.storage.study import StudyStore
from stance_sweep.workflows.calibration import calibrate_model
from stance_sweep.workflows.model_selection import select_model
from stance_sweep.workflows.refit import train_final_model
from stance_sweep.workflows.restricted_recipes import restrict_recipe, summarize_performance
from stance_sweep.workflows.studies.provenance import has_data_changed
from stance_sweep.workflows.studies.resume import load_declarations, restore_stored_corpus


@dataclass(frozen=True)
class FitOptions:
    """How to fit a final model. With `calibrate=None`, it is calibrated unless that is slow."""

    calibrate: bool | None = None
    text_only: bool = False
    worker_count: int | None = None
    observer: Observer = SILENT


def fit_study(
    store: StudyStore,
    corpus: Corpus,
    load_study_corpus: Callable[[], Corpus],
    cache: Cache,
    options: FitOptions,
) -> Model:
    """Train the selected ensemble of the study in `store` on `corpus`, as a model to save.

    `load_study_corpus` returns the data that the study ran on, which may differ from `corpus`.
    """
    corpus = restore_stored_corpus(store, corpus)
    is_study_data = not has_data_changed(store.record, corpus)
    if reason := _find_outdated_inputs(store):
        options.observer.say(f"{reason} Selecting again without those inputs.")
        study_corpus = corpus if is_study_data else load_study_corpus()
        resources = Resources(options.worker_count)
        select_model(store, study_corpus, cache, resources, None, options.observer)
    recipe = load_selected_recipe(store, corpus)
    return fit_recipe(corpus, recipe, cache, options, store if is_study_data else None)


def fit_recipe(
    corpus: Corpus,
    recipe: Recipe,
    cache: Cache | None,
    options: FitOptions,
    store: StudyStore | None = None,
) -> Model:
    """Train `recipe` on `corpus`, without the inputs that a saved model must not hold.

    `store` is the study that selected `recipe` on this corpus, if any. It supplies the estimated
    test score and the out-of-fold predictions for calibration.
    """
    model = train_model(corpus, restrict_recipe(recipe, options.text_only), cache, options, store)
    summary = None
    if store and (selection := store.get_selection()):
        summary = PerformanceSummary(selection, store.record)
    summary_lines = summarize_performance(summary, recipe, options.text_only)
    return replace(model, performance_summary=summary_lines)


def fit_study_baseline(
    store: StudyStore, out_of_fold_posts: OutOfFoldPosts, cache: Cache, options: FitOptions
) -> Model:
    """Train the baseline that the study in `store` compared its selected ensemble with."""
    record = store.record
    corpus = out_of_fold_posts.corpus
    baseline = out_of_fold_posts.predictions.baseline_ensemble
    recipe = Recipe(baseline, load_declarations(record), record.metric_name)
    return train_model(corpus, recipe.restrict_to_corpus(corpus), cache, options)


def train_model(
    corpus: Corpus,
    recipe: Recipe,
    cache: Cache | None,
    options: FitOptions,
    store: StudyStore | None = None,
) -> Model:
    """Train all of `recipe` on `corpus`, and calibrate it as `options.calibrate` specifies."""
    resources = Resources(options.worker_count, time_limit=math.inf)
    model = train_final_model(corpus, recipe, cache, resources, options.observer)
    if options.calibrate is False:
        return model
    return calibrate_model(
        model,
        corpus,
        recipe.metric,
        cache,
        store,
        is_required=bool(options.calibrate),
        resources=resources,
        observer=options.observer,
    )


def load_selected_recipe(store: StudyStore, corpus: Corpus) -> Recipe:
    """Return the selected ensemble of the study in `store`, restricted to `corpus`."""
    selection = store.get_selection()
    if selection is None:
        raise UserError(
            f"the study {store.name!r} has no selected ensemble. Run stance-sweep confirm first, "
            "or give a config from stance-sweep export."
        )
    record = store.record
    metric_name = record.metric_name if record.metric.classes == corpus.classes else None
    recipe = Recipe(selection.pick, load_declarations(record), metric_name)
    return recipe.restrict_to_corpus(corpus)


def require_same_selection(
    store: StudyStore, corpus: Corpus, model_identity: Mapping[str, Any]
) -> None:
    """Raise UserError unless a model is the study's selected ensemble, trained on `corpus`.

    `model_identity` is `attrs["selection"]` of the model's predictions.
    """
    # Models of formats 1 and 2 have no data digests, so only their ensemble is compared.
    if not model_identity["data"].items() <= corpus.digests.items():
        cause = "was trained on other data"
    else:
        ensemble = load_selected_recipe(store, corpus).selected_ensemble.ensemble
        if model_identity["ensemble"] == ensemble.fingerprint:
            return
        cause = "is not its current selected ensemble"
    raise UserError(
        f"the score of the study {store.name!r} does not apply to this model, which {cause}. "
        "Train the selected ensemble with stance-sweep fit, or write the report without a model."
    )


def _find_outdated_inputs(store: StudyStore) -> str | None:
    """Return the reason, if an earlier release's `auto` selected inputs that it now excludes."""
    selection = store.get_selection()
    unfinished = selection.unfinished if selection else []
    return next((work.reason for work in unfinished if work.kind == "inputs"), None)
