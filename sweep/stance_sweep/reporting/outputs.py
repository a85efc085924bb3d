"""The input files that a command must not replace, and the outputs of `fit` and `auto`."""

from pathlib import Path
from typing import TYPE_CHECKING

from stance_sweep.core.errors import UserError
from stance_sweep.core.output_files import OutputFile, check_writable_path, remove_output
from stance_sweep.storage.study import StudyStore
from stance_sweep.storage.workspace import Workspace

if TYPE_CHECKING:
    import pandas as pd

_SQLITE_SUFFIXES = ("", "-wal", "-shm", "-journal")


def list_data_inputs(*sources: object) -> list[Path]:
    """Return the files behind each path or Corpus in `sources`. Other values have none."""
    from stance_sweep.data.corpus import Corpus
    from stance_sweep.data.readers.layout import find_layout, list_sibling_data_files

    inputs: list[Path] = []
    for source in sources:
        path = source.path if isinstance(source, Corpus) else source
        if isinstance(path, Path | str):
            try:
                inputs += find_layout(path, "train").list_files()
            except UserError:  # without a layout, any of its files may be data
                inputs += [Path(path), *filter(Path.is_file, Path(path).glob("*"))]
            inputs += list_sibling_data_files(Path(path).expanduser())
    return [path for path in inputs if not path.is_dir()]


def list_study_inputs(store: StudyStore, workspace: Workspace) -> list[Path]:
    """Return the study's data files, database, plugins, vector files and local encoders."""
    record = store.record
    inputs = list_data_inputs(store.last_run.data_path)
    inputs += map(Path, record.plugins)
    for table in record.embeddings.values():
        paths = (Path(value) for value in table.values() if isinstance(value, str))
        inputs += filter(Path.is_absolute, paths)
    for database in filter(None, [store.database.file, workspace.database_path]):
        inputs += (Path(f"{database.resolve()}{suffix}") for suffix in _SQLITE_SUFFIXES)
    return inputs


def check_model_output(directory: Path, overwrite: bool, inputs: list[Path]) -> None:
    """Raise UserError unless a model can be saved in `directory` without changing `inputs`."""
    from stance_sweep.inference.model_directory import require_replaceable_directory

    require_replaceable_directory(directory, overwrite)
    for name in ("model.json", "arrays.safetensors"):
        check_writable_path(directory / name, inputs)


class AutoOutputs:
    """The outputs of `auto` in `directory`, all validated by the constructor."""

    def __init__(self, directory: Path, data: object, has_test: bool, overwrite: bool) -> None:
        if directory.is_file():
            raise UserError(f"{directory} is a file. Give a directory as --out.")
        self._inputs = list_data_inputs(data)
        self.model_directory = directory / "model"
        check_model_output(self.model_directory, overwrite, self._inputs)
        self.report = OutputFile(directory / "report.html", "report", overwrite, self._inputs)
        self._prediction_paths = [directory / "submission.tsv", directory / "predictions.csv"]
        self._predictions = [
            OutputFile(path, "predict", overwrite, self._inputs)
            for path in self._prediction_paths
            if has_test
        ]

    @property
    def paths(self) -> list[Path]:
        files = [self.report, *self._predictions]
        return [self.model_directory, *(file.path for file in files)]

    def remove_stale_files(self) -> None:
        """Delete an earlier run's unchanged report and predictions, which describe its model."""
        remove_output(self.report.path, "report", self._inputs)
        for path in self._prediction_paths:
            remove_output(path, "predict", self._inputs)

    def write_predictions(self, predictions: pd.DataFrame) -> None:
        from stance_sweep.reporting.prediction_files import write_predictions

        for output in self._predictions:
            write_predictions(predictions, output)
