"""Fitting final models, and applying them to posts."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from stance_sweep.analysis.label_errors import select_uncertain_posts
from stance_sweep.api.study import Study, load_study_data
from stance_sweep.core.errors import UserError, require_count
from stance_sweep.data.corpus import Corpus
from stance_sweep.data.readers.collection import PostCollection, TextSource
from stance_sweep.data.readers.load import DataSource, load_data
from stance_sweep.inference.model import Model
from stance_sweep.inference.serialization import load_model
from stance_sweep.progress import SILENT, Observer
from stance_sweep.reporting.prevalence_notes import list_prevalence_notes
from stance_sweep.search.recipes import ConfigSource, Recipe, read_recipe
from stance_sweep.storage.workspace import DEFAULT_WORKSPACE, Workspace, WorkspaceLike
from stance_sweep.workflows.fit import (
    FitOptions,
    fit_recipe,
    fit_study,
    fit_study_baseline,
    load_selected_recipe,
)
from stance_sweep.workflows.prediction import predict_collection
from stance_sweep.workflows.prevalence import estimate_collection_prevalence

type ModelSource = Study | ConfigSource | Sequence[ConfigSource]


def fit(
    data: DataSource,
    source: ModelSource,
    workspace: WorkspaceLike | None = None,
    *,
    calibrate: bool | None = None,
    text_only: bool = False,
    workers: int | None = None,
    observer: Observer = SILENT,
) -> Model:
    """Train a final model on all labelled rows.

    Args:
        data: A directory, a file, a DataFrame or a `Corpus`.
        source: A `Study` or a pick.toml, for its selected ensemble; or a config (an exported file
            or a dict of hyperparameters); or a list of configs, for their uniform average.
        workspace: Where features are cached. By default the study's, or else `storage`.
        calibrate: Whether to calibrate the probabilities out of fold, which `shares` needs. A
            study has out-of-fold predictions already; a config is cross-validated for them. By
            default that is done unless it would take over five minutes on one core.
        text_only: Train the fallback model for missing graph inputs, which holds no account id.
        workers: The number of worker processes. By default one per core, within memory.
        observer: Receives progress updates.
    """
    corpus = (
        load_study_data(data, source.name, source.workspace)
        if isinstance(source, Study)
        else load_data(data)
    )
    default_workspace = source.workspace if isinstance(source, Study) else DEFAULT_WORKSPACE
    cache = Workspace.from_location(workspace or default_workspace).cache
    options = FitOptions(calibrate, text_only, workers, observer)
    if isinstance(source, Study):
        return fit_study(source.store, corpus, source.corpus, cache, options)
    return fit_recipe(corpus, load_recipe(source, corpus), cache, options)


def fit_baseline(study: Study, *, workers: int | None = None, observer: Observer = SILENT) -> Model:
    """Train the baseline that a study compares with, on all labelled rows.

    Args:
        study: A study with a selected ensemble.
        workers: The number of worker processes. By default one per core, within memory.
        observer: Receives progress updates.
    """
    options = FitOptions(calibrate=False, worker_count=workers, observer=observer)
    out_of_fold_posts = study.load_out_of_fold_posts()
    return fit_study_baseline(study.store, out_of_fold_posts, study.workspace.cache, options)


def predict(
    model: Model | Path | str,
    data: DataSource | TextSource | PostCollection,
    *,
    full: bool = False,
    observer: Observer = SILENT,
) -> pd.DataFrame:
    """Label posts.

    Args:
        model: A model, or its directory.
        data: A directory or a `Corpus` with test posts, a file, a DataFrame, or a list or Series
            of texts.
        full: Return the command's table, with `p_` before each class and the input's other columns.
        observer: Receives progress updates.

    Returns:
        `id`, `label` and a column of probabilities named after each class, with the index of
        `data` if it has one. A post without text keeps its row, with a missing label and
        missing probabilities; `attrs["without_text"]` counts those. `attrs["authors"]` counts
        how the authors are known, `attrs["new_targets"]` the posts and targets that the model does
        not know, and `attrs["missing"]` lists the columns that it reads but the posts lack.
    """
    model = _to_model(model)
    collection = PostCollection.from_data(data, model.is_legacy)
    table = predict_collection(model, collection, full, observer)
    if isinstance(data, pd.DataFrame | pd.Series):
        table.index = data.index
    return table


def shares(
    model: Model | Path | str,
    data: DataSource | TextSource,
    by: str | Sequence[str] | None = None,
    per: str = "post",
    *,
    observer: Observer = SILENT,
) -> pd.DataFrame:
    """Estimate each class's prevalence in a collection, corrected for the model's errors.

    Args:
        model: A model, or its directory.
        data: The posts, in any form that `predict` takes.
        by: A column, or "month", for the prevalence within each of its values too. A list of
            columns gives the prevalence within each combination of their values.
        per: "post", or "author" to count each author once, divided as their posts are.
        observer: Receives progress updates.

    Returns:
        A row for each `group` and `class`, with its `share`, the `low` and `high` of its 95%
        interval, the classify-and-count estimate as `counted`, and the group's `posts` and
        `authors`. The whole collection comes first, and its `group` is missing.
        `method` says whether `share` is the `corrected` estimate or the `counted` one, which it
        is where the label-shift test fails or a class has too few labelled rows. With several
        `by` columns, `group` joins their values with " / ", and `by_<column>` holds each value.
        `attrs["notes"]` lists the assumptions and warnings.
    """
    model = _to_model(model)
    collection = PostCollection.from_data(data, model.is_legacy)
    prevalence = estimate_collection_prevalence(model, collection, by, per, observer)
    prevalence.table.attrs["notes"] = list_prevalence_notes(prevalence)
    return prevalence.table


def label_next(
    study: Study,
    posts: pd.DataFrame | Path | str | None = None,
    model: Model | None = None,
    k: int = 20,
    *,
    workers: int | None = None,
    observer: Observer = SILENT,
) -> pd.DataFrame:
    """Select the unlabelled posts to label next by uncertainty sampling, the most uncertain first.

    Args:
        study: Its labelled posts, and their near duplicates, are never selected.
        posts: A file, a DataFrame or a directory with test posts. By default, the study's.
        model: By default, the study's selected ensemble is trained.
        k: The number of posts.
        workers: The number of worker processes for that training.
        observer: Receives progress updates.

    Returns:
        `id`, the two most probable classes as `label` and `or`, the `margin` between their
        probabilities, `author`, `target` and `text`.
    """
    require_count("k", k)
    corpus = study.corpus()
    pool = PostCollection.from_data(corpus if posts is None else posts)
    model = model or fit(corpus, study, workers=workers, observer=observer)
    if model.classes != corpus.classes:
        raise UserError(f"the model has other classes than {corpus.title}. Give one fitted on it.")
    probabilities = model.predict_probabilities(pool.posts, pool.interactions)
    return select_uncertain_posts(pool.posts, probabilities, corpus, k)


def load_recipe(source: ModelSource, corpus: Corpus) -> Recipe:
    """Return the ensemble that `source` specifies, restricted to `corpus`."""
    if isinstance(source, Study):
        return load_selected_recipe(source.store, corpus)
    configs: Any = source if isinstance(source, list | tuple) else [source]
    return read_recipe(configs, corpus)


def _to_model(model: Model | Path | str) -> Model:
    return model if isinstance(model, Model) else load_model(model)
