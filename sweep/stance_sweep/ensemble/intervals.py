"""Scores on labelled rows, with intervals from a cluster bootstrap over their groups."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array
from scipy.special import stdtrit

from stance_sweep.core.arrays import Array
from stance_sweep.core.authorship import Authorship
from stance_sweep.core.metrics import Metric

CONFIDENCE_LEVEL = 0.95
BOOTSTRAP_ROUNDS = 500
_BOOTSTRAP_CHUNK_SIZE = 50


@dataclass(frozen=True, eq=False)
class LabelledRows:
    """Each row's gold label, group, validation fold and author.

    In the methods, `predicted_labels` has the shape [models, rows].
    """

    gold: Array
    group_ids: Array
    fold_ids: Array
    authors: Authorship
    metric: Metric

    def __getitem__(self, row_indices: Array) -> LabelledRows:
        return LabelledRows(
            self.gold[row_indices],
            self.group_ids[row_indices],
            self.fold_ids[row_indices],
            self.authors[row_indices],
            self.metric,
        )

    def compute_scores(self, predicted_labels: Array) -> Array:
        """Return the score of each model in `predicted_labels`."""
        return np.array([self.metric(self.gold, labels) for labels in predicted_labels])

    def compute_intervals(
        self, predicted_labels: Array, test_fraction: float | None = None
    ) -> Array:
        """Return a confidence interval for each model's score, as [models, 2].

        Given `test_fraction`, return a prediction interval for the score on a new test set whose
        size is that fraction of these rows.
        """
        inflation = (1 + 1 / (test_fraction or np.inf)) ** 0.5
        standard_errors = self._bootstrap_scores(predicted_labels).std(0) * inflation
        scores = self.compute_scores(predicted_labels)
        return self._build_intervals(scores, standard_errors, comparison_count=1).clip(0, 1)

    def compute_gains(
        self, first_labels: Array, other_labels: Array, comparison_count: int = 1
    ) -> tuple[Array, Array]:
        """Return the gain of `first_labels` over each of `other_labels`, and paired intervals.

        The intervals are Bonferroni-corrected for `comparison_count`. Each fold trains with its own
        seed, so the variance across folds includes the seed's, which a bootstrap of fixed
        predictions misses. The larger of the two standard errors is used.
        """
        predicted_labels = np.vstack([first_labels, other_labels])
        standard_errors = _subtract_from_first(self._bootstrap_scores(predicted_labels)).std(0)
        fold_masks = [self.fold_ids == fold for fold in np.unique(self.fold_ids)]
        if len(fold_masks) > 1:
            fold_scores = [
                self[mask].compute_scores(predicted_labels[:, mask]) for mask in fold_masks
            ]
            fold_gains = _subtract_from_first(np.array(fold_scores))
            fold_errors = fold_gains.std(0, ddof=1) / len(fold_masks) ** 0.5
            standard_errors = np.maximum(standard_errors, fold_errors)
        gains = _subtract_from_first(self.compute_scores(predicted_labels))
        return gains, self._build_intervals(gains, standard_errors, comparison_count)

    def _build_intervals(
        self, estimates: Array, standard_errors: Array, comparison_count: int
    ) -> Array:
        """Return Student's t intervals around `estimates`."""
        degrees_of_freedom = len(np.unique(self.group_ids)) - 1
        if not degrees_of_freedom:  # a single group gives no estimate of the variance
            return np.tile([-1.0, 1.0], (len(estimates), 1))
        quantile = stdtrit(degrees_of_freedom, 1 - (1 - CONFIDENCE_LEVEL) / 2 / comparison_count)
        return estimates[:, None] + quantile * standard_errors[:, None] * [-1, 1]

    def _bootstrap_scores(self, predicted_labels: Array) -> Array:
        """Return the scores on resampled groups, as [BOOTSTRAP_ROUNDS, models]."""
        counts_by_group = self._count_labels_by_group(predicted_labels)
        group_count = counts_by_group.shape[1]
        counts_shape = (_BOOTSTRAP_CHUNK_SIZE, -1, 3, len(self.metric.classes))
        rng = np.random.default_rng(0)
        scores = []
        for _ in range(BOOTSTRAP_ROUNDS // _BOOTSTRAP_CHUNK_SIZE):
            multiplicities = rng.multinomial(
                group_count, np.full(group_count, 1 / group_count), _BOOTSTRAP_CHUNK_SIZE
            )
            counts = (counts_by_group @ multiplicities.T.astype(np.float32)).T
            scores.append(self.metric.score_counts(counts.reshape(counts_shape)))
        return np.vstack(scores).astype(float)

    def _count_labels_by_group(self, predicted_labels: Array) -> csr_array:
        """Return each model's `Metric.count_labels`, as [models * 3 * classes, groups].

        A class's three counts are its true positives, gold labels and predicted labels.
        """
        group_indices = np.unique(self.group_ids, return_inverse=True)[1]
        class_count = len(self.metric.classes)
        gold = np.broadcast_to(self.gold, predicted_labels.shape)
        model_offsets = 3 * class_count * np.arange(len(predicted_labels))[:, None]
        cells = model_offsets + np.stack(
            [gold, class_count + gold, 2 * class_count + predicted_labels]
        )
        increments = np.ones(cells.shape, np.float32)
        increments[0] = predicted_labels == gold
        coordinates = (cells.ravel(), np.broadcast_to(group_indices, cells.shape).ravel())
        shape = (3 * class_count * len(predicted_labels), group_indices.max() + 1)
        return csr_array((increments.ravel(), coordinates), shape=shape)


def _subtract_from_first(scores: Array) -> Array:
    """Return the first model's score minus each other model's, along the last axis."""
    return scores[..., :1] - scores[..., 1:]
