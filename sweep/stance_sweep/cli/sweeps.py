"""Commands that train many models."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from stance_sweep.cli.display import print_json, print_lines, print_table, print_tables
from stance_sweep.cli.options import (
    DEFAULT_WORKSPACE_DIRECTORY,
    DaskOption,
    DataArgument,
    DeviceOption,
    FormatOptions,
    JsonOption,
    MetricOption,
    NewStudyOptions,
    OverwriteOption,
    StudyDataOptions,
    WorkersOption,
    WorkspaceOption,
)
from stance_sweep.cli.progress import show_progress
from stance_sweep.reporting.json_output import serialize_paper_table, serialize_selection
from stance_sweep.reporting.model_notes import describe_predictions
from stance_sweep.reporting.paper_tables import build_paper_table

if TYPE_CHECKING:
    from stance_sweep.analysis.leaderboard import Leaderboard

_PROGRAM_NAME = "stance-sweep"


def run_auto(
    study_options: NewStudyOptions,
    data_path: DataArgument,
    output_directory: Annotated[
        Path, Option("--out", help="The directory for the report, the model and predictions.")
    ],
    minutes: Annotated[float, Option("--minutes", help="The time budget.")] = 10,
    metric: MetricOption = None,
    other_posts: Annotated[
        bool,
        Option(
            "--other-posts/--no-other-posts",
            help="Let a post's label depend on its author's other posts.",
        ),
    ] = True,
    overwrite: OverwriteOption = False,
    worker_count: WorkersOption = None,
) -> None:
    """Find a model, estimate its score and label the test posts."""
    with show_progress() as observer:
        from stance_sweep.api.auto_run import auto

        result = auto(
            data_path,
            output_directory,
            minutes,
            metric=metric,
            other_posts=other_posts,
            overwrite=overwrite,
            study=study_options.study_name,
            workspace=study_options.to_workspace(),
            workers=worker_count,
            observer=observer,
        )
    print_lines("")
    _print_leaderboard(result.study.get_leaderboard(), row_count=5)
    if (predictions := result.predictions) is not None:
        print_lines(
            "", f"Labelled {len(predictions):,} test posts.", *describe_predictions(predictions)
        )
    print_lines("", "Wrote:", *(f"  {path}" for path in result.files))
    print_lines(result.model.describe_contents())


def run_sweep(
    study_options: NewStudyOptions,
    data_path: DataArgument,
    space: Annotated[str, Option("--space", help="A preset's name or a TOML file.")] = "paper",
    trial_count: Annotated[
        int, Option("--trials", help="The study's total; only the missing ones run.")
    ] = 20,
    worker_count: WorkersOption = None,
    seed: Annotated[
        int | None, Option("--seed", min=0, help="The sampler's seed. Default: the study's, or 0.")
    ] = None,
    metric: MetricOption = None,
    exact: Annotated[
        bool, Option("--exact", help="Evaluate every trial at full fidelity.")
    ] = False,
    screen: Annotated[
        bool, Option("--screen", help="Use low-fidelity evaluation even where it saves little.")
    ] = False,
    skip_selection: Annotated[
        bool, Option("--no-confirm", help="Stop before model selection by cross-validation.")
    ] = False,
    sampler: Annotated[str | None, Option("--sampler", help="random (the default) or tpe.")] = None,
    device: DeviceOption = "auto",
    dask_address: DaskOption = None,
    time_limit: Annotated[
        float, Option("--time-limit", help="The timeout of a trial, in seconds.")
    ] = 3600,
    retry_failed: Annotated[
        bool, Option("--retry-failed", help="Run failed trials again.")
    ] = False,
) -> None:
    """Run or resume a sweep, then select an ensemble."""
    with show_progress() as observer:
        from stance_sweep.api.sweeps import sweep

        study = sweep(
            data_path,
            space,
            trial_count,
            study=study_options.study_name,
            workspace=study_options.to_workspace(),
            observer=observer,
            workers=worker_count,
            seed=seed,
            screen=screen,
            exact=exact,
            confirm=not skip_selection,
            metric=metric,
            sampler=sampler,
            device=device,
            dask=dask_address,
            time_limit=time_limit,
            retry_failed=retry_failed,
        )
    leaderboard = study.get_leaderboard()
    print_lines("")
    _print_leaderboard(leaderboard, row_count=5 if leaderboard.selection else 10)
    if failure_count := sum(trial.state == "FAIL" for trial in leaderboard.trials):
        print_lines(f"Failed trials: {failure_count:,}. {_get_program_name()} status lists them.")
    if leaderboard.selection:
        fit_command = f"fit {shlex.quote(str(data_path))} --out model"
        first_step = {fit_command: "train the selected ensemble on all labelled rows"}
    else:
        scores = (f"  {score:.3f}  {name}" for name, score in study.baselines.items())
        print_lines("", "Baselines on the same rows:", *scores)
        first_step = {"confirm": "select an ensemble; the best trial's score is biased upward"}
    _print_next_steps(first_step, study_options)


def select_model(
    study_options: StudyDataOptions,
    k: Annotated[
        int | None,
        Option(
            "-k", min=1, help="Use the K best trials. Default: good, diverse ones, within a budget."
        ),
    ] = None,
    as_json: JsonOption = False,
    worker_count: WorkersOption = None,
    device: DeviceOption = "auto",
    dask_address: DaskOption = None,
) -> None:
    """Select an ensemble by cross-validation; estimate its score."""
    from stance_sweep.reporting.class_table import build_classes_table

    study = study_options.open_study()
    with show_progress() as observer:
        selection = study.confirm(k, worker_count, observer, device=device, dask=dask_address)
    if as_json:
        print_json(serialize_selection(selection, study.record))
        return
    _print_leaderboard(study.get_leaderboard(), row_count=max(len(selection.ranking), 1))
    print_lines("")
    title = "The out-of-fold predictions behind the estimated test score"
    print_table(build_classes_table(title, selection.confusion, study.record.metric))


def run_paper_tables(
    output_format: FormatOptions,
    data_path: DataArgument,
    table_number: Annotated[
        int | None, Option("--table", min=1, max=2, help="1 or 2. Default: both.")
    ] = None,
    vectors_path: Annotated[
        Path | None,
        Option("--vectors", help="A TOML file of [embeddings.NAME] tables for the real vectors."),
    ] = None,
    worker_count: WorkersOption = None,
    workspace_directory: WorkspaceOption = DEFAULT_WORKSPACE_DIRECTORY,
) -> None:
    """Run the paper's Tables 1 and 2 on a dataset."""
    with show_progress(resumable=False) as observer:
        from stance_sweep.api.sweeps import paper_tables

        tables = paper_tables(
            data_path,
            table_number or (1, 2),
            vectors=vectors_path,
            workers=worker_count,
            workspace=workspace_directory,
            observer=observer,
        )
    if output_format.json:
        print_json([serialize_paper_table(table) for table in tables])
    else:
        print_tables(map(build_paper_table, tables), output_format)


def _print_leaderboard(leaderboard: Leaderboard, row_count: int) -> None:
    from stance_sweep.reporting.leaderboard import build_leaderboard_table

    print_table(build_leaderboard_table(leaderboard, row_count))
    if summary := leaderboard.performance_summary:
        print_lines("", *summary.format_lines())


def _print_next_steps(first_step: dict[str, str], study_options: NewStudyOptions) -> None:
    """Print the commands to run after a sweep. `first_step` maps a command to its purpose."""
    steps = first_step | {
        "report": "write all results to one page",
        "effects": "estimate each hyperparameter's main effect",
        "dashboard": "browse the trials",
    }
    suffix = ""
    if study_options.workspace_directory != DEFAULT_WORKSPACE_DIRECTORY:
        suffix += f" --workspace {shlex.quote(str(study_options.workspace_directory))}"
    if study_options.database_url:
        suffix += " --db URL"  # the URL may contain a password
    width = max(map(len, steps)) + len(suffix)
    print_lines("", "Next:")
    for command, purpose in steps.items():
        print_lines(f"  {_get_program_name()} {command + suffix:{width}}  # {purpose}")


def _get_program_name() -> str:
    """Return the shell word that runs this program, which may not be on the PATH."""
    if Path(sys.argv[0]).name != _PROGRAM_NAME or shutil.which(_PROGRAM_NAME):
        return _PROGRAM_NAME
    return shlex.quote(sys.argv[0])
