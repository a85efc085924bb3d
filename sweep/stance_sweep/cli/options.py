"""The options that several commands share.

Options that belong together are the fields of one dataclass, an option group. A command declares
a parameter of that type, and `expand_option_groups` presents the fields to Typer.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from stance_sweep.core.errors import UserError

if TYPE_CHECKING:
    from stance_sweep.api.study import Study
    from stance_sweep.storage.workspace import Workspace

DEFAULT_WORKSPACE_DIRECTORY = Path("storage")

DataArgument = Annotated[
    Path, Argument(metavar="DATA", help="A data directory, or one labelled file.")
]
WorkspaceOption = Annotated[
    Path, Option("--workspace", help="The directory for studies and the cache.")
]
MovedDataOption = Annotated[
    Path | None, Option("--data", help="The path of the study's data, if it has moved.")
]
MetricOption = Annotated[
    str | None,
    Option("--metric", help="f_avg (the default for stances), macro_f1 (for others) or accuracy."),
]
JsonOption = Annotated[bool, Option("--json", help="Print only JSON.")]
WorkersOption = Annotated[
    int | None,
    Option("--workers", min=1, help="Worker processes. Default: one per core, within memory."),
]
DeviceOption = Annotated[str, Option("--device", help="auto, cpu, cuda or cuda:N.")]
DaskOption = Annotated[str | None, Option("--dask", help="A Dask scheduler's address.")]
OverwriteOption = Annotated[
    bool,
    Option("--overwrite", help="Replace files other than this command's outputs, but no input."),
]
TrustCodeOption = Annotated[bool, Option("--trust-code", help="Run the model's plugins.")]


@dataclass(frozen=True)
class WorkspaceOptions:
    """Where the studies are stored."""

    workspace_directory: WorkspaceOption = DEFAULT_WORKSPACE_DIRECTORY
    database_url: Annotated[
        str | None,
        Option(
            "--db",
            envvar="STANCE_SWEEP_DB",
            help="A database URL. Default: study.db in the workspace.",
        ),
    ] = None

    def to_workspace(self) -> Workspace:
        from stance_sweep.storage.workspace import Workspace

        return Workspace(self.workspace_directory, self.database_url)

    def open_named_study(self, study_name: str | None, data_path: Path | None = None) -> Study:
        """Open a study, and record `data_path` as the new location of its data."""
        from stance_sweep.api.study import Study

        study = Study(study_name, self.to_workspace(), data_path)
        if data_path and not study.store.database.read_only:
            from stance_sweep.workflows.studies.resume import update_data_path

            update_data_path(study.store, study.corpus())
        return study


@dataclass(frozen=True)
class NewStudyOptions(WorkspaceOptions):
    """The study that a command creates or resumes."""

    study_name: Annotated[
        str | None, Option("--study", help="The study. Default: named after the data and space.")
    ] = None


@dataclass(frozen=True)
class StudyOptions(WorkspaceOptions):
    """An existing study."""

    study_name: Annotated[
        str | None, Option("--study", help="The study. Default: the one run last.")
    ] = None

    def open_study(self) -> Study:
        return self.open_named_study(self.study_name)


@dataclass(frozen=True)
class StudyDataOptions(StudyOptions):
    """An existing study, for a command that also reads its data."""

    moved_data_path: MovedDataOption = None

    def open_study(self) -> Study:
        return self.open_named_study(self.study_name, self.moved_data_path)


@dataclass(frozen=True)
class FormatOptions:
    """The output format of a command that prints tables. The default is plain text."""

    json: JsonOption = False
    markdown: Annotated[bool, Option("--markdown", help="Print a Markdown table.")] = False
    latex: Annotated[bool, Option("--latex", help="Print a LaTeX table.")] = False

    def __post_init__(self) -> None:
        flags = [f"--{name}" for name, is_set in vars(self).items() if is_set]
        if len(flags) > 1:
            raise UserError(f"give only one output format, got {' and '.join(flags)}.")

    @property
    def is_markup(self) -> bool:
        return self.markdown or self.latex


def expand_option_groups(function: Callable[..., None]) -> Callable[..., None]:
    """Return a Typer callback that takes the fields of each dataclass parameter of `function`.

    The callback builds the dataclasses and calls `function`. In --help, the fields come last.
    """
    parameters = inspect.signature(function).parameters
    groups: dict[str, Any] = {
        name: parameter.annotation
        for name, parameter in parameters.items()
        if is_dataclass(parameter.annotation)
    }
    group_fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def run_command(**arguments: Any) -> None:
        for name, group in groups.items():
            arguments[name] = group(**{field: arguments.pop(field) for field in group_fields[name]})
        function(**arguments)

    expanded = [parameter for name, parameter in parameters.items() if name not in groups]
    for fields in group_fields.values():
        expanded += fields.values()
    run_command.__signature__ = inspect.Signature(expanded)  # type: ignore[attr-defined]
    run_command.__doc__ = function.__doc__
    return run_command
