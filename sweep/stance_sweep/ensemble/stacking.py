"""Fitting the meta-learner and the class weights on an ensemble's out-of-fold probabilities."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from stance_sweep.core.arrays import Array
from stance_sweep.ensemble.intervals import LabelledRows
from stance_sweep.ensemble.selected_ensemble import build_stacking_features

# Shrinks the meta-learner towards the identity, so that a few rows cannot degrade an ensemble.
L2_PENALTY = 20
# The grid of class weights: class frequency to the minus power, times a factor on stance classes.
_FREQUENCY_POWERS = (0, 0.25, 0.5, 0.75, 1)
_STANCE_FACTORS = (1, 1.5)


def fit_stacking_weights(probabilities: Array, rows: LabelledRows, pool_authors: bool) -> Array:
    """Fit `Ensemble.stacking_weights`: a logistic regression with the logits as its offset.

    With `pool_authors`, its features include the mean logits of the author's other posts.
    """
    features = build_stacking_features(probabilities, rows.authors if pool_authors else None)
    class_count = probabilities.shape[1]
    row_weights = rows.authors.weights[:, None]
    one_hot = np.eye(class_count)[rows.gold]

    def compute_loss_and_gradient(weights: Array) -> tuple[float, Array]:
        logits = features[:, :class_count] + features @ weights.reshape(-1, class_count)
        log_probabilities = log_softmax(logits, axis=1)
        log_likelihood = (row_weights * one_hot * log_probabilities).sum()
        gradient = features.T @ (row_weights * (np.exp(log_probabilities) - one_hot))
        penalty = L2_PENALTY / 2 * weights @ weights
        return penalty - log_likelihood, gradient.ravel() + L2_PENALTY * weights

    result = minimize(
        compute_loss_and_gradient,
        np.zeros(features.shape[1] * class_count),
        jac=True,
        method="L-BFGS-B",
        options={"maxiter": 50, "ftol": 1e-6},
    )
    return result.x.reshape(-1, class_count)


def fit_class_weights(probabilities: Array, rows: LabelledRows) -> Array:
    """Return the class weights on a small grid that maximise the metric on `rows`."""
    classes = rows.metric.classes
    class_sizes = np.bincount(rows.gold, minlength=len(classes)) + 1.0
    is_stance = np.isin(np.arange(len(classes)), classes.stance_indices)
    grid = [
        class_sizes**-power * factor**is_stance
        for power in _FREQUENCY_POWERS
        for factor in _STANCE_FACTORS
    ]
    best = max(
        grid, key=lambda weights: rows.metric(rows.gold, (probabilities * weights).argmax(1))
    )
    return best / best.max()
