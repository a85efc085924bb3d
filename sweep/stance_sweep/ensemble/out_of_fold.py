"""A model's out-of-fold predictions, and early elimination of models on some of the folds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from stance_sweep.core.arrays import Array
from stance_sweep.ensemble.intervals import LabelledRows
from stance_sweep.ensemble.selected_ensemble import Member, scale_temperature
from stance_sweep.ensemble.temperature import compute_temperature_losses

# A model whose score is this close to the best may still improve an ensemble.
ELIMINATION_MARGIN = 0.02
_INVERSE_TEMPERATURES = np.geomspace(0.25, 4, 25)


@dataclass(frozen=True, eq=False)
class OutOfFoldModel:
    """Out-of-fold `probabilities`, and a `member` with the best epoch count and temperature."""

    member: Member
    probabilities: Array

    @classmethod
    def from_folds(
        cls, member: Member, by_fold: Mapping[int, Array], rows: LabelledRows
    ) -> OutOfFoldModel:
        """Combine the folds' probabilities in `by_fold`, each of shape [epochs, rows, classes].

        Each fold uses the epoch and the temperature that were best on the other folds, so that its
        labels do not influence its predictions.
        """
        metric = rows.metric
        fold_rows = {fold: rows[rows.fold_ids == fold] for fold in by_fold}
        label_counts = {
            fold: np.array(
                [metric.count_labels(fold_rows[fold].gold, labels) for labels in by_epoch.argmax(2)]
            )
            for fold, by_epoch in by_fold.items()
        }
        total_counts = np.sum(list(label_counts.values()), 0)
        at_best_epoch = {
            fold: by_epoch[metric.score_counts(total_counts - label_counts[fold]).argmax()]
            for fold, by_epoch in by_fold.items()
        }

        grid = _INVERSE_TEMPERATURES.astype(np.float32)
        losses = {
            fold: compute_temperature_losses(
                unscaled, fold_rows[fold].gold, fold_rows[fold].authors.weights, grid
            )
            for fold, unscaled in at_best_epoch.items()
        }
        total_losses = np.sum(list(losses.values()), 0)
        probabilities = np.zeros((len(rows.gold), len(metric.classes)), np.float32)
        for fold, unscaled in at_best_epoch.items():
            inverse_temperature = _select_inverse_temperature(total_losses - losses[fold])
            probabilities[rows.fold_ids == fold] = scale_temperature(unscaled, inverse_temperature)

        tuned_member = replace(
            member,
            epochs=int(metric.score_counts(total_counts).argmax()) + 1,
            inverse_temperature=_select_inverse_temperature(total_losses),
        )
        return cls(tuned_member, probabilities)


def _select_inverse_temperature(losses: Array) -> float:
    return float(_INVERSE_TEMPERATURES[losses.argmin()])


def stack_predicted_labels(models: Sequence[OutOfFoldModel]) -> Array:
    """Return the predicted labels of `models` as [models, rows]."""
    return np.stack([model.probabilities.argmax(1) for model in models])


def filter_candidates(
    models: Sequence[OutOfFoldModel], rows: LabelledRows, folds: Sequence[int]
) -> Array:
    """Return a mask of the `models` that are not significantly worse than the best on `folds`."""
    in_folds = np.isin(rows.fold_ids, folds)
    predicted_labels = stack_predicted_labels(models)[:, in_folds]
    rows = rows[in_folds]
    best_labels = predicted_labels[rows.compute_scores(predicted_labels).argmax()]
    _, deficit_intervals = rows.compute_gains(best_labels, predicted_labels)
    return deficit_intervals[:, 0] <= ELIMINATION_MARGIN
