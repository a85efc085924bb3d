"""From a corpus to a model, a report and predictions, in one call."""

from __future__ import annotations  # so that inspect.signature need not resolve the lazy imports

import time
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from stance_sweep.api.study import Study, load_study_data
from stance_sweep.progress import SILENT, Observer
from stance_sweep.reporting.outputs import AutoOutputs
from stance_sweep.storage.workspace import DEFAULT_WORKSPACE, Workspace, WorkspaceLike

if TYPE_CHECKING:
    import pandas as pd

    from stance_sweep.data.readers.load import DataSource
    from stance_sweep.inference.model import Model


@dataclass(frozen=True)
class AutoResult:
    """The result of `auto`. `predictions` is None without test posts. `files` are the outputs."""

    study: Study
    model: Model
    predictions: pd.DataFrame | None
    files: list[Path]


def auto(
    data: DataSource,
    out: Path | str,
    minutes: float = 10,
    *,
    metric: str | None = None,
    other_posts: bool = True,
    overwrite: bool = False,
    study: str | None = None,
    workspace: WorkspaceLike = DEFAULT_WORKSPACE,
    workers: int | None = None,
    observer: Observer = SILENT,
) -> AutoResult:
    """Sweep the `extended` space, fit the selected ensemble, label the test posts and report.

    Args:
        data: A directory, a file, a DataFrame or a `Corpus`.
        out: The output directory for report.html, model/, submission.tsv and predictions.csv.
        minutes: The time budget of the whole call. A larger budget resumes the same study.
        metric: "f_avg", "macro_f1" or "accuracy". By default f_avg for stances, else macro_f1.
        other_posts: Set it to false to keep every post's label independent of all other posts.
        overwrite: Replace files of those names in `out`, even if they are not earlier results.
        study: The study's name. By default, it is named after the data.
        workspace: The `Workspace` that holds the studies and the cache, or its directory.
        workers: The number of worker processes. By default one per core, within memory.
        observer: Receives progress updates.
    """
    start_time = time.monotonic()  # the imports below take seconds of the budget
    from stance_sweep.api.models import fit, predict
    from stance_sweep.data.readers.collection import PostCollection
    from stance_sweep.workflows.auto import run_auto_sweep
    from stance_sweep.workflows.budget import TimeBudget

    budget = TimeBudget(minutes, start_time)
    corpus = load_study_data(data, study, workspace)
    outputs = AutoOutputs(Path(out), corpus, corpus.test is not None, overwrite)
    study_name = run_auto_sweep(
        corpus,
        budget,
        Workspace.from_location(workspace),
        study,
        observer,
        metric=metric,
        other_posts=other_posts,
        worker_count=workers,
    )
    finished_study = Study(study_name, workspace, corpus)
    model = fit(corpus, finished_study, workers=workers, observer=observer)
    model.save(outputs.model_directory, overwrite)
    outputs.remove_stale_files()
    predictions = None
    if corpus.test is not None:
        test_posts = PostCollection.from_test_split(corpus, data)
        predictions = predict(model, test_posts, full=True, observer=observer)
        outputs.write_predictions(predictions)
    finished_study.report(outputs.report.path, overwrite, predictions)
    return AutoResult(finished_study, model, predictions, outputs.paths)
