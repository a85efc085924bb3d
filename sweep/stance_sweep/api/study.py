"""The public `Study`. Heavy imports are local, so that reading it needs no PyTorch or pandas."""

from __future__ import annotations  # so that inspect.signature need not resolve the lazy imports

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from stance_sweep.analysis.leaderboard import Leaderboard, RankedTrial
from stance_sweep.core.errors import UserError, require_count
from stance_sweep.core.output_files import OutputFile
from stance_sweep.core.records import Trial
from stance_sweep.ensemble.selection_result import SelectionResult
from stance_sweep.execution.resources import Resources
from stance_sweep.progress import SILENT, Observer
from stance_sweep.reporting.export import export_configs
from stance_sweep.reporting.main_effects import MainEffects, summarize_main_effects
from stance_sweep.reporting.outputs import list_data_inputs, list_study_inputs
from stance_sweep.reporting.study_status import StudyStatus, get_study_status
from stance_sweep.storage.study import StudyStore
from stance_sweep.storage.study_record import StudyRecord
from stance_sweep.storage.workspace import DEFAULT_WORKSPACE, Workspace, WorkspaceLike

if TYPE_CHECKING:
    import pandas as pd

    from stance_sweep.analysis.ablation import Ablation
    from stance_sweep.analysis.out_of_fold_posts import OutOfFoldPosts
    from stance_sweep.data.corpus import Corpus
    from stance_sweep.data.readers.load import DataSource
    from stance_sweep.reporting.methods import Methods


class Study:
    """The stored results of a sweep.

    Args:
        name: The study's name. By default, the study run last.
        workspace: The `Workspace` that holds the study, or its directory.
        corpus: The study's data, if that was a DataFrame or has moved. Otherwise it is read
            again from disk when it is needed.
    """

    def __init__(
        self,
        name: str | None = None,
        workspace: WorkspaceLike = DEFAULT_WORKSPACE,
        corpus: DataSource | None = None,
    ) -> None:
        self.workspace = Workspace.from_location(workspace)
        self.store = StudyStore.open(self.workspace, name)
        self.name = self.store.name
        self._data = corpus

    def __repr__(self) -> str:
        return f"Study({self.name!r}, {self.workspace!r})"

    def __reduce__(self) -> tuple:
        """Reopen the study when copied, as by `sklearn.clone`: connections cannot be pickled."""
        return Study, (self.name, self.workspace, self._data)

    @property
    def record(self) -> StudyRecord:
        """The data, space, classes and metric that the study ran with."""
        return self.store.record

    @property
    def baselines(self) -> dict[str, float]:
        """The validation score of each baseline, by name."""
        return self.store.get_baseline_scores()

    @property
    def confirmation(self) -> SelectionResult | None:
        """The selected ensemble and its estimated test score, or None before model selection."""
        return self.store.get_selection()

    def status(self) -> StudyStatus:
        """Return the sweep's progress and its failed trials."""
        return get_study_status(self.get_leaderboard())

    def top(self, k: int | None = 10) -> list[RankedTrial]:
        """Return the complete trials, best first, with the cross-validated ones before the others.

        Args:
            k: The number of trials. None returns all.
        """
        if k is not None:
            require_count("k", k)
        return self.get_leaderboard().ranked_trials[:k]

    def trials(self) -> pd.DataFrame:
        """Return a row for each complete trial, best first, with a column per hyperparameter."""
        import pandas as pd

        return pd.DataFrame([ranked_trial.to_row() for ranked_trial in self.top(None)])

    def export(self, folder: Path | str, k: int = 5, overwrite: bool = False) -> list[Path]:
        """Write the best trials as config files, then the selected ensemble as pick.toml.

        Args:
            folder: The output directory.
            k: The number of trials.
            overwrite: Replace files of those names even if they are not unchanged exports.

        Returns:
            The paths of the files.
        """
        top_trials = self._require_top_trials(k)
        return export_configs(
            self.get_leaderboard(), top_trials, Path(folder), overwrite, self.list_input_paths()
        )

    def effects(self) -> MainEffects:
        """Estimate each hyperparameter's main effect on the validation score."""
        return summarize_main_effects(self.store.get_trials(), self.record)

    def predictions(self, baseline: bool = False) -> pd.DataFrame:
        """Return the out-of-fold predictions: `id`, `fold`, `gold`, `label` and `p_<class>`.

        Args:
            baseline: Return those of the baseline instead of the selected ensemble.
        """
        return self.load_out_of_fold_posts().to_frame(baseline)

    def mistakes(self, every: bool = False) -> pd.DataFrame:
        """Return the suspected label errors, the most likely first.

        They are the confident out-of-fold misclassifications of the selected ensemble.

        Args:
            every: Include the uncertain misclassifications.
        """
        return self.load_out_of_fold_posts().find_label_errors(every)

    def markers(self, k: int = 12) -> pd.DataFrame:
        """Return the most discriminative words, mentions and accounts of each class.

        Args:
            k: The maximum number of each kind per class.
        """
        from stance_sweep.analysis.discriminative_terms import find_discriminative_terms

        require_count("k", k)
        return find_discriminative_terms(self.corpus(), k)

    def methods(self) -> Methods:
        """Return a methods `paragraph` for a paper, and its references as `works`."""
        from stance_sweep.reporting.methods import build_methods

        return build_methods(self.get_leaderboard(), self.load_out_of_fold_posts())

    def report(
        self, path: Path | str, overwrite: bool = False, predictions: pd.DataFrame | None = None
    ) -> None:
        """Write one self-contained HTML page.

        Args:
            path: The file to write.
            overwrite: Replace it even if it is not an earlier report.
            predictions: The result of `predict` for the test posts, to list those to label next.
                It must come from a model of this study's current selected ensemble.
        """
        from stance_sweep.reporting.report import write_report

        output = OutputFile(Path(path), "report", overwrite, self.list_input_paths())
        if predictions is not None and "selection" in predictions.attrs:
            from stance_sweep.workflows.fit import require_same_selection

            require_same_selection(self.store, self.corpus(), predictions.attrs["selection"])
        out_of_fold_posts: OutOfFoldPosts | UserError
        try:
            out_of_fold_posts = self.load_out_of_fold_posts()
        except UserError as error:  # the rest of the page needs no data
            out_of_fold_posts = error
        write_report(self.get_leaderboard(), self.baselines, out_of_fold_posts, predictions, output)

    def confirm(
        self,
        k: int | None = None,
        workers: int | None = None,
        observer: Observer = SILENT,
        *,
        device: str = "auto",
        dask: str | None = None,
    ) -> SelectionResult:
        """Cross-validate the top trials, select an ensemble, and estimate its test score.

        Without `k`, a selection that has nothing left to cross-validate is kept.

        Args:
            k: Use the k best trials as candidates. By default, good and diverse trials are
                cross-validated within a budget, with early elimination.
            workers: The number of worker processes. By default one per core, within memory.
            observer: Receives progress updates.
            device: "auto", "cpu", "cuda" or "cuda:N".
            dask: A Dask scheduler's address.
        """
        from stance_sweep.workflows.model_selection import select_model

        self._require_top_trials(1 if k is None else k)
        resources = Resources(workers, device, dask)
        return select_model(self.store, self.corpus(), self.workspace.cache, resources, k, observer)

    def ablate(
        self, workers: int | None = None, observer: Observer = SILENT
    ) -> tuple[Trial, list[Ablation]]:
        """Return the best trial, and the cross-validated ablation delta of each of its inputs.

        Args:
            workers: The number of worker processes. By default one per core, within memory.
            observer: Receives progress updates.
        """
        from stance_sweep.workflows.ablation import run_ablation

        trial = self._require_top_trials(1)[0].trial
        ablations = run_ablation(
            self.store, self.corpus(), self.workspace.cache, Resources(workers), trial, observer
        )
        return trial, ablations

    def corpus(self) -> Corpus:
        """Load the study's data."""
        if self._data is None:
            path = self.store.last_run.data_path
            if path is None or not Path(path).exists():
                raise UserError(
                    f"the data of the study {self.name!r} is gone (it was {path or 'in memory'}). "
                    "Give its new path as --data, or pass Study a corpus."
                )
            self._data = path
        self._data = corpus = load_study_data(self._data, self.name, self.workspace)
        return corpus

    def get_leaderboard(self) -> Leaderboard:
        """Return a snapshot of the trials, their ranking and the model selection."""
        return Leaderboard.from_store(self.store)

    def load_out_of_fold_posts(self) -> OutOfFoldPosts:
        """Load the labelled posts, with the predictions behind the estimated test score."""
        from stance_sweep.analysis.out_of_fold_posts import OutOfFoldPosts

        return OutOfFoldPosts.from_store(self.store, self.confirmation, self.corpus)

    def list_input_paths(self) -> list[Path]:
        """Return the files that the study reads, which no output may replace."""
        return [*list_study_inputs(self.store, self.workspace), *list_data_inputs(self._data)]

    def _require_top_trials(self, k: int) -> list[RankedTrial]:
        top_trials = self.top(k)
        if not top_trials:
            raise UserError(
                f"the study {self.name!r} has no complete trial. See stance-sweep status."
            )
        return top_trials


def load_study_data(data: DataSource, study_name: str | None, workspace: WorkspaceLike) -> Corpus:
    """Read `data`. Files that the reader rejects are read verbatim, if the study ran on them so.

    Releases before 0.4.0 read all files verbatim, and accepted some that are now rejected.
    """
    from stance_sweep.data.readers.load import load_corpus, load_data
    from stance_sweep.storage.migrations.format_1_data import migrate_format_1_splits

    try:
        return load_data(data)
    except UserError:
        if study_name and isinstance(data, Path | str):
            from stance_sweep.workflows.studies.provenance import has_data_changed

            with suppress(UserError):
                corpus = load_corpus(data, verbatim=True)
                store = StudyStore.open(Workspace.from_location(workspace), study_name)
                migrate_format_1_splits(store, corpus)
                if not has_data_changed(store.record, corpus):
                    return corpus
        raise
