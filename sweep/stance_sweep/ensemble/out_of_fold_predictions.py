"""The predictions on which a study's estimated test score was computed."""

from dataclasses import dataclass

from stance_sweep.core.arrays import Array
from stance_sweep.ensemble.selected_ensemble import SelectedEnsemble


@dataclass(frozen=True, eq=False)
class OutOfFoldPredictions:
    """Probabilities for the labelled rows at `row_indices`, from models not trained on them.

    `baseline_ensemble` is what to train to apply the baseline to new posts.
    """

    row_indices: Array
    ensemble_probabilities: Array
    baseline_probabilities: Array
    baseline_ensemble: SelectedEnsemble
