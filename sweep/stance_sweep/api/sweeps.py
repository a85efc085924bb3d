"""Running sweeps and the paper's systems."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from stance_sweep.api.study import Study, load_study_data
from stance_sweep.core.errors import UserError
from stance_sweep.data.readers.load import DataSource, load_data
from stance_sweep.execution.resources import Resources
from stance_sweep.progress import SILENT, Observer
from stance_sweep.search.space_files import load_space
from stance_sweep.storage.workspace import DEFAULT_WORKSPACE, Workspace, WorkspaceLike
from stance_sweep.workflows.options import SweepOptions
from stance_sweep.workflows.paper import PaperTable, run_paper_tables
from stance_sweep.workflows.sweep import run_sweep


def sweep(
    data: DataSource,
    space: Mapping[str, Any] | Path | str = "paper",
    trials: int = 20,
    *,
    study: str | None = None,
    workspace: WorkspaceLike = DEFAULT_WORKSPACE,
    observer: Observer = SILENT,
    workers: int | None = None,
    seed: int | None = None,
    screen: bool = False,
    exact: bool = False,
    confirm: bool = True,
    metric: str | None = None,
    sampler: str | None = None,
    device: str = "auto",
    dask: str | None = None,
    time_limit: float = 3600,
    retry_failed: bool = False,
) -> Study:
    """Run a study until it has `trials` finished trials, then select an ensemble.

    Args:
        data: A directory, a file, a DataFrame or a `Corpus`.
        space: A preset's name, a TOML file, or a dict like a [space] table. A study resumes in
            a changed space if that still contains all of its trials.
        trials: The study's total number of trials. Only the missing ones run.
        study: The study's name. By default, it is named after the data and the space.
        workspace: The `Workspace` that holds the studies and the cache, or its directory.
        observer: Receives progress updates.
        workers: The number of worker processes. By default one per core, within memory.
        seed: The sampler's seed. By default the study's, or 0.
        screen: Use low-fidelity evaluation even where it saves little time.
        exact: Evaluate every trial at full fidelity.
        confirm: Set it to false to stop before model selection by cross-validation.
        metric: "f_avg", "macro_f1" or "accuracy". By default f_avg for stances, else macro_f1.
        sampler: "random" (the default) or "tpe".
        device: "auto", "cpu", "cuda" or "cuda:N".
        dask: A Dask scheduler's address.
        time_limit: The timeout of a trial, in seconds.
        retry_failed: Run failed trials again.
    """
    if screen and exact:
        raise UserError("--screen and --exact are mutually exclusive. Give only one.")
    options = SweepOptions(
        trials,
        Resources(workers, device, dask, time_limit),
        seed=seed,
        sampler=sampler,
        metric=metric,
        screen=bool(screen) if screen or exact else None,
        confirm=confirm,
        retry_failed=retry_failed,
    )
    corpus = load_study_data(data, study, workspace)
    workspace = Workspace.from_location(workspace)
    study_name = run_sweep(corpus, load_space(space), options, workspace, study, observer)
    return Study(study_name, workspace, corpus)


def paper_tables(
    data: DataSource,
    tables: int | tuple[int, ...] = (1, 2),
    *,
    vectors: Path | str | None = None,
    workers: int | None = None,
    workspace: WorkspaceLike = DEFAULT_WORKSPACE,
    observer: Observer = SILENT,
) -> list[PaperTable]:
    """Run the systems of the paper's tables on a corpus of stances.

    Args:
        data: A directory, a file, a DataFrame or a `Corpus`.
        tables: 1, 2 or both.
        vectors: A TOML file whose [embeddings.NAME] tables replace the presets' stand-ins.
        workers: The number of worker processes. By default one per core, within memory.
        workspace: Where features are cached.
        observer: Receives progress updates.
    """
    return run_paper_tables(
        load_data(data),
        (tables,) if isinstance(tables, int) else tables,
        Path(vectors) if vectors else None,
        Workspace.from_location(workspace),
        Resources(workers, time_limit=math.inf),
        observer,
    )
