"""A study's labelled posts with the out-of-fold predictions behind its estimated test score."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from stance_sweep.analysis.label_errors import find_label_errors
from stance_sweep.analysis.scoring import (
    BASELINE_SYSTEM,
    ENSEMBLE_SYSTEM,
    Comparison,
    compare_systems,
)
from stance_sweep.core.authorship import Authorship
from stance_sweep.core.errors import UserError
from stance_sweep.core.metrics import Metric
from stance_sweep.data.corpus import Corpus
from stance_sweep.data.readers.load import reload_verbatim
from stance_sweep.data.splits import DataSplits
from stance_sweep.ensemble.intervals import LabelledRows
from stance_sweep.ensemble.out_of_fold_predictions import OutOfFoldPredictions
from stance_sweep.ensemble.selection_result import SelectionResult
from stance_sweep.storage.study import StudyStore

_REQUIRED_DIGESTS = ("id", "text", "label", "classes", "author", "target")


@dataclass(frozen=True, eq=False)
class OutOfFoldPosts:
    """`predictions` has the estimate's rows. `all_predictions` adds any unscored training rows."""

    corpus: Corpus
    splits: DataSplits
    metric: Metric
    predictions: OutOfFoldPredictions
    all_predictions: OutOfFoldPredictions

    @classmethod
    def from_store(
        cls, store: StudyStore, selection: SelectionResult | None, load_corpus: Callable[[], Corpus]
    ) -> OutOfFoldPosts:
        """Read the predictions of `selection`. `load_corpus` is called only if they exist."""
        if not selection or not (all_predictions := store.get_out_of_fold_predictions(selection)):
            raise UserError(
                f"the study {store.name!r} has no out-of-fold predictions of a selected ensemble "
                "yet. Run stance-sweep confirm."
            )
        record = store.record

        def has_changed(corpus: Corpus) -> bool:
            return any(corpus.digests[key] != record.data_digests[key] for key in _REQUIRED_DIGESTS)

        corpus = load_corpus()
        # Studies from before 0.4.0 kept markup and placeholders.
        if has_changed(corpus) and has_changed(corpus := reload_verbatim(corpus)):
            raise UserError(
                f"the data of the study {store.name!r} has changed (it was {record.data_summary}). "
                "Restore it, or run a new study on it with --study NAME."
            )
        splits = store.get_splits()
        predictions = all_predictions
        if selection.rows != len(predictions.row_indices):  # the estimate uses only the dev rows
            is_dev = splits.is_dev[predictions.row_indices]
            predictions = replace(
                predictions,
                row_indices=predictions.row_indices[is_dev],
                ensemble_probabilities=predictions.ensemble_probabilities[is_dev],
                baseline_probabilities=predictions.baseline_probabilities[is_dev],
            )
        return cls(corpus, splits, record.metric, predictions, all_predictions)

    @property
    def is_dev_only(self) -> bool:
        return len(self.predictions.row_indices) < len(self.all_predictions.row_indices)

    @property
    def excluded_row_count(self) -> int:
        """The number of labelled rows that the estimate does not use."""
        return len(self.corpus.train) - len(self.predictions.row_indices)

    @cached_property
    def posts(self) -> pd.DataFrame:
        return self.corpus.train.iloc[self.predictions.row_indices].reset_index(drop=True)

    @cached_property
    def labelled_rows(self) -> LabelledRows:
        all_rows = LabelledRows(
            self.corpus.labels,
            self.splits.group_ids,
            self.splits.fold_ids,
            Authorship.from_posts(self.corpus.train),
            self.metric,
        )
        return all_rows[self.predictions.row_indices]

    def to_frame(self, baseline: bool = False) -> pd.DataFrame:
        """Return the selected ensemble's predictions, or with `baseline` the baseline's."""
        if baseline:
            probabilities = self.predictions.baseline_probabilities
        else:
            probabilities = self.predictions.ensemble_probabilities
        class_names = self.metric.classes.names
        columns = {
            "id": self.posts["id"],
            "fold": self.labelled_rows.fold_ids,
            "gold": np.take(class_names, self.labelled_rows.gold),
            "label": np.take(class_names, probabilities.argmax(1)),
        }
        for index, name in enumerate(class_names):
            columns[f"p_{name}"] = probabilities[:, index].astype(float)
        return pd.DataFrame(columns)

    def find_label_errors(self, include_uncertain: bool = False) -> pd.DataFrame:
        """Return suspected label errors, or with `include_uncertain` all misclassified posts."""
        posts = self.corpus.train.iloc[self.all_predictions.row_indices].reset_index(drop=True)
        probabilities = self.all_predictions.ensemble_probabilities
        return find_label_errors(posts, probabilities, self.metric.classes.names, include_uncertain)

    def compare_with_baseline(
        self, groups: pd.Series | None, notes: Sequence[str] = ()
    ) -> Comparison:
        """Test the selected ensemble against the baseline, overall and in each of `groups`."""
        predicted_labels = {
            ENSEMBLE_SYSTEM: self.predictions.ensemble_probabilities.argmax(1),
            BASELINE_SYSTEM: self.predictions.baseline_probabilities.argmax(1),
        }
        group_type = self.splits.group_type
        return compare_systems(self.labelled_rows, group_type, predicted_labels, groups, notes)
