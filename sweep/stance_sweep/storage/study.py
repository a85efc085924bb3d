"""Typed reads and writes of one study. Every write is one idempotent transaction."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from itertools import batched
from typing import TYPE_CHECKING, Any

import numpy as np
from sqlalchemy import Connection, delete, insert, literal, select

from stance_sweep.core.arrays import Array
from stance_sweep.core.errors import UserError, make_unknown_name_error
from stance_sweep.core.records import Evaluation, Failure, Trial
from stance_sweep.ensemble.out_of_fold_predictions import OutOfFoldPredictions
from stance_sweep.ensemble.selected_ensemble import SelectedEnsemble
from stance_sweep.ensemble.selection_result import SelectionResult
from stance_sweep.ensemble.unfinished import UnfinishedWork
from stance_sweep.storage import optuna_tables
from stance_sweep.storage.catalogue import list_study_names
from stance_sweep.storage.database import Database
from stance_sweep.storage.metadata import MetadataKey, read_metadata, write_metadata
from stance_sweep.storage.optuna_tables import OptunaParams
from stance_sweep.storage.optuna_view import OptunaView
from stance_sweep.storage.prediction_rows import read_predictions, write_predictions
from stance_sweep.storage.relocation import relocate_path, relocate_record_paths
from stance_sweep.storage.schema import PREDICTIONS, STUDY_TABLES, TRIALS
from stance_sweep.storage.study_record import Format1Split, RunRecord, StudyRecord
from stance_sweep.storage.trial_rows import (
    apply_result,
    read_trials,
    to_result_columns,
    update_trial,
)
from stance_sweep.storage.workspace import Workspace

if TYPE_CHECKING:
    from stance_sweep.data.splits import DataSplits

VALIDATION_FOLD = -1
_OUT_OF_FOLD = -2
_ENSEMBLE_MODEL = "pick"
_BASELINE_MODEL = "baseline"
_MODEL_CHUNK_SIZE = 200


class StudyStore:
    """The rows of the study `name` in `database`, mirrored into Optuna's tables."""

    def __init__(self, database: Database, name: str) -> None:
        self.database = database
        self.name = name
        self._view: OptunaView | None = None

    @classmethod
    def open(cls, workspace: Workspace, name: str | None = None) -> StudyStore:
        """Open the existing study `name`, by default the one that ran last."""
        database = Database(workspace)
        names = list_study_names(database)
        if not names:
            raise UserError(f"no study in {database} yet. Start one: stance-sweep run DATA")
        if name is not None and name not in names:
            raise make_unknown_name_error("study", name, names)
        return cls(database, name or names[-1])

    def acquire_lock(self) -> AbstractContextManager[None]:
        """Return the lock that makes this process the study's only writer."""
        if self.database.read_only:
            raise UserError(
                f"you may read {self.database} but not change it. Copy it to a writable "
                "directory, and give that as --workspace."
            )
        self._view = None
        return self.database.lock_study(self.name)

    def create_study(
        self,
        record: StudyRecord,
        run: RunRecord,
        splits: DataSplits,
        description: str,
        source: str | None = None,
    ) -> None:
        """Create the study, with copies of the trials and predictions of the study `source`.

        The dashboard shows `description`, which is Markdown.
        """
        # The results come first, since the dashboard shows five attributes at a time.
        attributes = {
            **dict.fromkeys(("pick", "expected", "verdict"), "None yet."),
            "data": record.data_title,
            "space": record.space_name,
            optuna_tables.ID_ATTRIBUTE: record.id,
            "versions": record.versions,
        }
        documents = {
            MetadataKey.RECORD: record.to_dict(),
            MetadataKey.LAST_RUN: run.to_dict(),
            MetadataKey.SPLITS: splits.to_dict(),
        }

        def initialize_rows(connection: Connection) -> None:
            for table in STUDY_TABLES:  # a deleted study may have had this name
                connection.execute(delete(table).filter_by(study=self.name))
            if source:
                _copy_results(connection, source, self.name)
            write_metadata(connection, self.name, documents)
            study_id = optuna_tables.get_study_id(connection, self.name)
            optuna_tables.set_study_attributes(connection, study_id, attributes)

        # A study exists once it has its id attribute, so an earlier interruption leaves none.
        with self.database.lock_schema():
            optuna_tables.create_study(self.database, self.name, record.metric_name, description)
            self.database.create_tables()
            self.database.run_transaction(initialize_rows)

    # Metadata

    @property
    def record(self) -> StudyRecord:
        record = self._read_metadata(MetadataKey.RECORD, StudyRecord.from_dict)
        return relocate_record_paths(record, self._relocate_path)

    @property
    def last_run(self) -> RunRecord:
        run = self._read_metadata(MetadataKey.LAST_RUN, RunRecord.from_dict)
        return replace(run, data_path=run.data_path and self._relocate_path(run.data_path))

    def set_last_run(self, run: RunRecord) -> None:
        self._write_metadata({MetadataKey.LAST_RUN: run.to_dict()})

    def record_resume(self, record: StudyRecord, run: RunRecord) -> None:
        """Store both together: the paths in `record` are relocated against `run.workspace`."""
        self._write_metadata(
            {MetadataKey.RECORD: record.to_dict(), MetadataKey.LAST_RUN: run.to_dict()}
        )

    def update_space(
        self, record: StudyRecord, trials: Sequence[tuple[Trial, OptunaParams]]
    ) -> None:
        """Store `record` with its extended space, and rewrite the parameters of `trials`.

        Optuna requires the same distribution for a hyperparameter in all trials.
        """

        def write_rows(connection: Connection, view: OptunaView) -> None:
            # The baselines depend on the inputs that the space uses.
            documents = {MetadataKey.RECORD: record.to_dict(), MetadataKey.BASELINE_SCORES: None}
            write_metadata(connection, self.name, documents)
            attributes = {"space": record.space_name}
            optuna_tables.set_study_attributes(connection, view.study_id, attributes)
            view.update_space(connection, record.varying, trials)

        self._run_write(write_rows)

    def has_splits(self) -> bool:
        """Return False for a format 1 study that has not yet been opened with its data."""
        return self._read_metadata(MetadataKey.SPLITS, bool)

    def get_splits(self) -> DataSplits:
        from stance_sweep.data.splits import DataSplits  # imports pandas

        return self._read_metadata(MetadataKey.SPLITS, DataSplits.from_dict)

    def get_format_1_split(self) -> Format1Split | None:
        return self._read_optional_metadata(MetadataKey.FORMAT_1_SPLIT, Format1Split.from_dict)

    def replace_format_1_split(self, record: StudyRecord, splits: DataSplits) -> None:
        self._write_metadata(
            {
                MetadataKey.RECORD: record.to_dict(),
                MetadataKey.SPLITS: splits.to_dict(),
                MetadataKey.FORMAT_1_SPLIT: None,
            }
        )

    def get_baseline_scores(self) -> dict[str, float]:
        """Return the baselines' validation scores by name, or {} before they have run."""
        return self._read_optional_metadata(MetadataKey.BASELINE_SCORES, dict) or {}

    def set_baseline_scores(self, scores: Mapping[str, float]) -> None:
        self._write_metadata({MetadataKey.BASELINE_SCORES: dict(scores)})

    def get_unscreened_trials(self) -> set[int]:
        """Return the numbers of the trials whose screening group failed."""
        return self._read_optional_metadata(MetadataKey.UNSCREENED_TRIALS, set) or set()

    def set_unscreened_trials(self, numbers: Iterable[int]) -> None:
        self._write_metadata({MetadataKey.UNSCREENED_TRIALS: sorted(numbers)})

    def get_unused_encoders(self) -> dict[str, UnfinishedWork]:
        """Return, by encoder name, what to report if no trial uses that encoder."""

        def parse_reasons(stored: Mapping[str, Any]) -> dict[str, UnfinishedWork]:
            return {name: UnfinishedWork.from_dict(work) for name, work in stored.items()}

        return self._read_optional_metadata(MetadataKey.UNUSED_ENCODERS, parse_reasons) or {}

    def set_unused_encoders(self, reasons: Mapping[str, UnfinishedWork]) -> None:
        document = {name: work.to_dict() for name, work in reasons.items()}
        self._write_metadata({MetadataKey.UNUSED_ENCODERS: document})

    def get_selection(self) -> SelectionResult | None:
        return self._read_optional_metadata(MetadataKey.SELECTION, SelectionResult.from_dict)

    def set_selection(self, selection: SelectionResult, attributes: Mapping[str, str]) -> None:
        """Store `selection`, and `attributes` as Optuna study attributes for the dashboard."""

        def write_rows(connection: Connection, view: OptunaView) -> None:
            write_metadata(connection, self.name, {MetadataKey.SELECTION: selection.to_dict()})
            view.set_ranking(connection, read_trials(connection, self.name), selection.ranking)
            optuna_tables.set_study_attributes(connection, view.study_id, attributes)

        self._run_write(write_rows)

    # Trials

    def get_trials(self) -> list[Trial]:
        """Return the trials by number. Those that a killed run left RUNNING are WAITING."""
        trials = self.database.run_transaction(partial(read_trials, study_name=self.name))
        has_running = any(trial.state == "RUNNING" for trial in trials)
        if not has_running or self.database.is_study_locked(self.name):
            return trials
        return [
            replace(trial, state="WAITING") if trial.state == "RUNNING" else trial
            for trial in trials
        ]

    def add_trials(self, trials: Sequence[tuple[Trial, OptunaParams]]) -> None:
        def write_rows(connection: Connection, view: OptunaView) -> None:
            first_trial, _ = trials[0]
            query = select(TRIALS.c.number).filter_by(study=self.name, number=first_trial.number)
            if connection.scalar(query) is not None:
                return  # the commit succeeded just before the connection was lost
            for trial, params in trials:
                view.add_trial(connection, trial.number, params)
                row = {"study": self.name, "number": trial.number, "state": "WAITING"}
                connection.execute(insert(TRIALS), row | {"params": dict(trial.config.params)})

        if trials:
            self._run_write(write_rows)

    def set_trial_state(self, trials: Iterable[Trial], state: str) -> None:
        numbers = [trial.number for trial in trials]
        self._run_write(partial(self._write_states, numbers=numbers, state=state))

    def release_running_trials(self) -> None:
        """Set every RUNNING trial back to WAITING."""

        def write_rows(connection: Connection, view: OptunaView) -> None:
            query = select(TRIALS.c.number).filter_by(study=self.name, state="RUNNING")
            self._write_states(connection, view, connection.scalars(query).all(), "WAITING")

        self._run_write(write_rows)

    def finish_trials(self, results: Sequence[tuple[Trial, Evaluation | Failure]]) -> None:
        """Store the `results` of trials that ran together."""

        def write_rows(connection: Connection, view: OptunaView) -> None:
            for trial, result in results:
                first_trial, _ = results[0]
                finished = apply_result(trial, result, screening_group=first_trial.number)
                update_trial(connection, self.name, trial.number, to_result_columns(finished))
                learning_curve = []
                if isinstance(result, Evaluation):
                    model = str(trial.number)
                    write_predictions(
                        connection, self.name, model, VALIDATION_FOLD, result.probabilities
                    )
                    learning_curve = result.learning_curve
                view.write_trial(connection, finished, learning_curve)

        self._run_write(write_rows)

    # Predictions

    def get_predictions(self, models: Sequence[str], fold: int) -> Iterator[tuple[str, Array]]:
        """Yield the name and the flat probabilities of each of `models` that has any for `fold`.

        A trial's validation predictions are stored under its number and VALIDATION_FOLD.
        """
        for chunk in batched(models, _MODEL_CHUNK_SIZE, strict=False):
            yield from self.database.run_transaction(
                partial(read_predictions, study_name=self.name, models=chunk, fold=fold)
            )

    def set_predictions(self, model: str, fold: int, probabilities: Array) -> None:
        self._run_write(
            lambda connection, _: write_predictions(
                connection, self.name, model, fold, probabilities
            )
        )

    def get_out_of_fold_predictions(
        self, selection: SelectionResult
    ) -> OutOfFoldPredictions | None:
        """Return the predictions that `selection` was scored on, if they are stored."""
        document = self._read_optional_metadata(MetadataKey.OUT_OF_FOLD, dict)
        if not document or document["of"] != _identify_selection(selection):
            return None
        row_count = len(document["rows"])
        flat = dict(self.get_predictions([_ENSEMBLE_MODEL, _BASELINE_MODEL], _OUT_OF_FOLD))
        return OutOfFoldPredictions(
            row_indices=np.array(document["rows"]),
            ensemble_probabilities=flat[_ENSEMBLE_MODEL].reshape(row_count, -1),
            baseline_probabilities=flat[_BASELINE_MODEL].reshape(row_count, -1),
            baseline_ensemble=SelectedEnsemble.from_dict(document["baseline_pick"]),
        )

    def set_out_of_fold_predictions(
        self, predictions: OutOfFoldPredictions, selection: SelectionResult
    ) -> None:
        """Store `predictions` with the identity of `selection`, so that no other one gets them."""
        document = {
            "of": _identify_selection(selection),
            "rows": predictions.row_indices.tolist(),
            "baseline_pick": predictions.baseline_ensemble.to_dict(),
        }

        def write_rows(connection: Connection, _: OptunaView) -> None:
            for model, probabilities in (
                (_ENSEMBLE_MODEL, predictions.ensemble_probabilities),
                (_BASELINE_MODEL, predictions.baseline_probabilities),
            ):
                write_predictions(connection, self.name, model, _OUT_OF_FOLD, probabilities)
            write_metadata(connection, self.name, {MetadataKey.OUT_OF_FOLD: document})

        self._run_write(write_rows)

    def _read_metadata[T](self, key: MetadataKey, parse: Callable[[Any], T]) -> T:
        return self.database.run_transaction(
            lambda connection: self._parse_metadata(connection, key, parse)
        )

    def _read_optional_metadata[T](self, key: MetadataKey, parse: Callable[[Any], T]) -> T | None:
        return self._read_metadata(key, lambda stored: parse(stored) if stored else None)

    def _parse_metadata[T](
        self, connection: Connection, key: MetadataKey, parse: Callable[[Any], T]
    ) -> T:
        try:
            return parse(read_metadata(connection, self.name, key))
        except ValueError, TypeError, KeyError:
            raise self.database.make_corruption_error(f"the study {self.name!r}") from None

    def _write_metadata(self, documents: Mapping[MetadataKey, Any]) -> None:
        self._run_write(lambda connection, _: write_metadata(connection, self.name, documents))

    def _run_write(self, write: Callable[[Connection, OptunaView], object]) -> None:
        """Run `write` in a transaction, unless the study was renamed or deleted through Optuna."""

        def write_to_study(connection: Connection) -> OptunaView:
            study_id = optuna_tables.get_study_id(connection, self.name)
            if study_id is None or (self._view and self._view.study_id != study_id):
                raise UserError(
                    f"the study {self.name!r} has just been renamed or deleted. If it was renamed, "
                    "resume it with --study and its new name."
                )
            view = self._view or self._open_view(connection, study_id)
            write(connection, view)
            return view

        self._view = self.database.run_transaction(write_to_study)

    def _open_view(self, connection: Connection, study_id: int) -> OptunaView:
        record = self._parse_metadata(connection, MetadataKey.RECORD, StudyRecord.from_dict)
        ranking = self._parse_metadata(
            connection,
            MetadataKey.SELECTION,
            lambda stored: SelectionResult.from_dict(stored).ranking if stored else None,
        )
        view = OptunaView(connection, study_id, record.varying, ranking)
        view.sync_trials(connection, read_trials(connection, self.name))
        return view

    def _write_states(
        self, connection: Connection, view: OptunaView, numbers: Sequence[int], state: str
    ) -> None:
        columns = {"state": state, "failure": None, "traceback": None}
        for number in numbers:
            update_trial(connection, self.name, number, columns)
            view.set_state(connection, number, state)

    def _relocate_path(self, path: str) -> str:
        run = self._read_metadata(MetadataKey.LAST_RUN, RunRecord.from_dict)
        return relocate_path(path, run.workspace, self.database.workspace)


def _copy_results(connection: Connection, source_name: str, target_name: str) -> None:
    for table in (TRIALS, PREDICTIONS):
        columns = (literal(target_name) if column.name == "study" else column for column in table.c)
        rows = select(*columns).where(table.c.study == source_name)
        connection.execute(insert(table).from_select(table.c.keys(), rows))


def _identify_selection(selection: SelectionResult) -> list[object]:
    return [selection.trials_seen, selection.confusion]
