"""The loss that temperature scaling (Guo et al. 2017) minimises over a grid."""

import numpy as np

from stance_sweep.core.arrays import Array
from stance_sweep.ensemble.selected_ensemble import scale_temperature

_PROBABILITY_FLOOR = 1e-4


def compute_temperature_losses(
    probabilities: Array, gold: Array, weights: Array, inverse_temperatures: Array
) -> Array:
    """Return the weighted log loss of `probabilities` at each of `inverse_temperatures`."""
    row_indices = np.arange(len(gold))
    losses = np.empty(len(inverse_temperatures))
    for index, inverse_temperature in enumerate(inverse_temperatures):
        likelihoods = scale_temperature(probabilities, inverse_temperature)[row_indices, gold]
        losses[index] = -weights @ np.log(likelihoods + _PROBABILITY_FLOOR)
    return losses
