"""Class prevalence from a model's probabilities, under label shift.

The estimator is EM on calibrated probabilities (Saerens, Latinne and Decaestecker 2002). Its
variance is that of the probabilistic adjusted count (Bella et al. 2010) of EM's posteriors, which
does not assume that they are calibrated. That count is linear in each post and each labelled row,
so their influences can be summed by group.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax, stdtrit

from stance_sweep.core.arrays import Array
from stance_sweep.ensemble.intervals import CONFIDENCE_LEVEL
from stance_sweep.ensemble.selected_ensemble import normalize_sum

# Added to each class's count, so that a small sample does not get a prevalence of 0 or 1.
_PSEUDOCOUNT = 0.5
# The upper bound on the standard deviation of a variable in [0, 1].
_MAX_STANDARD_ERROR = 0.5
_MAX_EM_ITERATIONS = 2000
_EM_TOLERANCE = 1e-7
_EPSILON = 1e-6
_BACKFITTING_STEPS = 20


@dataclass(frozen=True, eq=False)
class WeightedSample:
    """A model's outputs on a sample of posts.

    Attributes:
        ratios: Each post's likelihood under each class, up to a constant factor.
        weights: Each post's weight in the prevalence.
        likelihood_weights: The weights in the likelihood: `weights`, or less for correlated posts.
        group_ids: The clusters for variance estimates, such as authors.
    """

    ratios: Array
    weights: Array
    likelihood_weights: Array
    group_ids: Array


@dataclass(frozen=True, eq=False)
class Stratum:
    """Unlabelled `posts`, and the `labelled` reference rows, whose `gold` has every class."""

    posts: WeightedSample
    labelled: WeightedSample
    gold: Array


@dataclass(frozen=True, eq=False)
class PrevalenceEstimate:
    prevalence: Array
    intervals: Array


def fit_likelihood_ratios(
    out_of_fold: Array, gold: Array, weights: Array
) -> Callable[[Array], Array]:
    """Return a function from probabilities to likelihood ratios, free of the labelled prior.

    It fits a temperature and a bias for each class to the `out_of_fold` probabilities and `gold`,
    with sample `weights`. Either parameter alone leaves EM biased.
    """
    logits = np.log(out_of_fold + _EPSILON)
    one_hot = np.eye(out_of_fold.shape[1])[gold]

    def compute_loss_and_gradient(parameters: Array) -> tuple[float, Array]:
        """`parameters` are the inverse temperature minus 1, then the biases."""
        log_probabilities = log_softmax(logits * (1 + parameters[0]) + parameters[1:], axis=1)
        errors = weights[:, None] * (np.exp(log_probabilities) - one_hot)
        gradient = np.append((errors * logits).sum(), errors.sum(0))
        loss = parameters @ parameters / 2 - weights @ (one_hot * log_probabilities).sum(1)
        return loss, gradient + parameters

    initial = np.zeros(1 + one_hot.shape[1])
    parameters = minimize(compute_loss_and_gradient, initial, jac=True, method="L-BFGS-B").x
    inverse_temperature = 1 + parameters[0]
    offsets = parameters[1:] - np.log(weights @ one_hot)

    def compute_ratios(probabilities: Array) -> Array:
        return softmax(np.log(probabilities + _EPSILON) * inverse_temperature + offsets, axis=1)

    return compute_ratios


def compute_author_error_correlation(probabilities: Array, gold: Array, authors: Array) -> float:
    """Return the correlation, in [0, 1], of `probabilities` within `authors`, given `gold`."""
    one_hot = np.eye(probabilities.shape[1])[gold]
    errors = probabilities - one_hot @ (normalize_sum(one_hot.T) @ probabilities)
    post_counts = np.bincount(authors)[authors]
    totals = np.column_stack([np.bincount(authors, column) for column in errors.T])[authors]
    other_post_errors = (totals - errors) / (post_counts - 1).clip(1)[:, None]
    sum_of_squares = np.square(errors[post_counts > 1]).sum()
    return float(np.clip((errors * other_post_errors).sum() / (sum_of_squares + _EPSILON), 0, 1))


def align_targets(probabilities: Array, gold: Array, targets: Array, target: int) -> Array:
    """Return the `probabilities` that the rows would have under `target`.

    A model adds each target's class prior to its logits. These offsets are the target effects of
    the additive model logits ~ gold + targets, fitted by backfitting.
    """
    logits = np.log(probabilities + _EPSILON)
    offsets = np.zeros_like(logits)
    for _ in range(_BACKFITTING_STEPS):
        offsets = _average_by_group(logits - _average_by_group(logits - offsets, gold), targets)
    index = np.argmax(targets == target)
    aligned = softmax(logits - offsets + offsets[index], axis=1)
    return np.where((targets == target)[:, None], probabilities, aligned)


def estimate_prevalence(strata: Sequence[Stratum]) -> PrevalenceEstimate:
    """Estimate the prevalence in each of `strata`, and return the weighted mean."""
    post_samples = [stratum.posts for stratum in strata]
    labelled_samples = [stratum.labelled for stratum in strata]
    stratum_weights = normalize_sum(np.array([posts.weights.sum() for posts in post_samples]))
    stratum_prevalences = np.array([_run_em(posts) for posts in post_samples])
    prevalence = stratum_weights @ stratum_prevalences
    post_influences = []
    labelled_influences = []
    for stratum, weight, stratum_prevalence in zip(
        strata, stratum_weights, stratum_prevalences, strict=True
    ):
        post_influence, labelled_influence = _compute_influences(stratum, stratum_prevalence)
        # The strata's weights have sampling variance too.
        deviation = stratum_prevalence - prevalence
        post_influence += normalize_sum(stratum.posts.weights)[:, None] * deviation
        post_influences.append(weight * post_influence)
        labelled_influences.append(weight * labelled_influence)
    sampling_variance, effective_post_groups = _compute_cluster_variance(
        post_samples, post_influences
    )
    correction_variance, effective_labelled_groups = _compute_cluster_variance(
        labelled_samples, labelled_influences
    )
    # A few groups that agree have zero sample variance, so the Agresti-Coull variance is a floor.
    shrunk_prevalence = (prevalence * effective_post_groups + 2) / (effective_post_groups + 4)
    group_count = len(np.unique(np.concatenate([posts.group_ids for posts in post_samples])))
    min_variance = shrunk_prevalence * (1 - shrunk_prevalence) / (group_count + 4)
    standard_errors = np.sqrt(np.maximum(sampling_variance, min_variance) + correction_variance)
    degrees_of_freedom = max(min(effective_post_groups, effective_labelled_groups) - 1, 0.1)
    critical_value = stdtrit(degrees_of_freedom, (1 + CONFIDENCE_LEVEL) / 2)
    intervals = prevalence[:, None] + critical_value * standard_errors[:, None] * [-1, 1]
    return PrevalenceEstimate(prevalence, intervals.clip(0, 1))


def _run_em(posts: WeightedSample) -> Array:
    """Return the maximum a posteriori class prevalence of `posts`."""
    prevalence = normalize_sum(np.ones(posts.ratios.shape[1]))
    for _ in range(_MAX_EM_ITERATIONS):
        counts = prevalence * (
            (posts.likelihood_weights / (posts.ratios @ prevalence)) @ posts.ratios
        )
        previous = prevalence
        prevalence = normalize_sum(counts + _PSEUDOCOUNT)
        if np.abs(prevalence - previous).max() < _EM_TOLERANCE:
            break
    return normalize_sum(posts.weights @ normalize_sum(posts.ratios * prevalence) + _PSEUDOCOUNT)


def _compute_influences(stratum: Stratum, prevalence: Array) -> tuple[Array, Array]:
    """Return the influence on `prevalence` of each post, and of each labelled row."""
    posts = stratum.posts
    labelled = stratum.labelled
    class_count = len(prevalence)
    one_hot = np.eye(class_count)[stratum.gold]
    in_class = normalize_sum(one_hot.T * labelled.weights)
    labelled_posteriors = normalize_sum(labelled.ratios * prevalence)
    # If the model cannot separate two classes, the ridge gives a large variance, not an exception.
    inverse_confusion = np.linalg.inv(
        in_class @ labelled_posteriors + _EPSILON * np.eye(class_count)
    )
    adjusted = normalize_sum(posts.ratios * prevalence) @ inverse_confusion
    weights = normalize_sum(posts.weights)
    post_influence = _adjust_for_leverage(adjusted - weights @ adjusted, weights, posts.group_ids)
    labelled_influence = _adjust_for_leverage(
        one_hot - labelled_posteriors @ inverse_confusion,
        in_class.sum(0),
        labelled.group_ids * class_count + stratum.gold,
    )
    labelled_influence *= prevalence[stratum.gold, None]
    sampling_variance, _ = _compute_cluster_variance([posts], [post_influence])
    correction_variance, _ = _compute_cluster_variance([labelled], [labelled_influence])
    standard_errors = np.sqrt(sampling_variance + correction_variance)
    scale = _MAX_STANDARD_ERROR / standard_errors.clip(_MAX_STANDARD_ERROR)
    return post_influence * scale, labelled_influence * scale


def _adjust_for_leverage(residuals: Array, weights: Array, group_ids: Array) -> Array:
    """Return weighted `residuals` divided by 1 - leverage: a large group shrinks its residuals."""
    codes = np.unique(group_ids, return_inverse=True)[1]
    return residuals * (weights / (1 - np.bincount(codes, weights)[codes]).clip(0.1))[:, None]


def _compute_cluster_variance(
    samples: Sequence[WeightedSample], influences: Sequence[Array]
) -> tuple[Array, float]:
    """Return each class's cluster-robust variance, and the effective number of groups."""
    group_ids = np.concatenate([sample.group_ids for sample in samples])
    weights = np.concatenate([sample.weights for sample in samples])
    codes = np.unique(group_ids, return_inverse=True)[1]
    totals = np.array([np.bincount(codes, column) for column in np.vstack(influences).T])
    group_weights = normalize_sum(np.bincount(codes, weights))
    return np.square(totals).sum(1), 1 / (group_weights @ group_weights)


def _average_by_group(values: Array, groups: Array) -> Array:
    """Replace each row of `values` by the mean of its group."""
    return pd.DataFrame(values).groupby(groups).transform("mean").to_numpy()
