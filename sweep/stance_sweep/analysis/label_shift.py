"""A goodness-of-fit test of the label-shift assumption behind the prevalence estimate.

Under label shift, the mean of any function of a model's outputs on a collection is a mixture of its
class means on the labelled rows. With more functions than classes, the mixture is overidentified,
and the minimum distance to it is Hansen's (1982) J statistic.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import nnls
from scipy.stats import chi2

from stance_sweep.analysis.prevalence import Stratum
from stance_sweep.core.arrays import Array
from stance_sweep.ensemble.selected_ensemble import normalize_sum, scale_temperature

SIGNIFICANCE_LEVEL = 0.05
# The final model has more training rows than the folds' models, so its outputs differ without any
# shift. The null hypothesis lets its logits be larger by one of these factors, and lets each moment
# differ by about `_TOLERANCE` standard deviations.
_LOGIT_SCALES = (1.0, 1.05)
_TOLERANCE = 0.03
# The weight, in groups, of the labelled rows' covariance as a prior for the collection's.
_PRIOR_GROUP_COUNT = 50
_LOG_FLOOR = 0.02
_SUM_CONSTRAINT_WEIGHT = 1e4


def compute_p_value(strata: Sequence[Stratum]) -> float:
    """Return the p-value of the hypothesis that only the class prevalence differs in `strata`."""
    results = [
        [_compute_statistic(stratum, scale) for stratum in strata] for scale in _LOGIT_SCALES
    ]
    statistics, degrees_of_freedom = np.sum(results, axis=1).T
    return float(chi2.sf(statistics, degrees_of_freedom).max())


def _compute_statistic(stratum: Stratum, logit_scale: float) -> tuple[float, float]:
    """Return the J statistic and its degrees of freedom, with logits times `logit_scale`."""
    posts = stratum.posts
    labelled = stratum.labelled
    class_count = labelled.ratios.shape[1]
    moments = _compute_moments(labelled.ratios)
    in_class = normalize_sum(np.eye(class_count)[stratum.gold].T * labelled.likelihood_weights)
    class_means = in_class @ moments
    post_weights = normalize_sum(posts.likelihood_weights)
    post_moments = _compute_moments(scale_temperature(posts.ratios, 1 / logit_scale))
    observed = post_weights @ post_moments
    sample_covariance = _compute_cluster_covariance(
        post_moments - observed, post_weights, posts.group_ids
    )
    group_count = 1 / np.square(np.bincount(posts.group_ids, post_weights)).sum()
    residuals = moments - class_means[stratum.gold]
    ridge = np.diag(_TOLERANCE**2 * moments.var(0) + 1e-12)
    constraint = np.full(class_count, _SUM_CONSTRAINT_WEIGHT)
    expected = np.append(np.zeros(len(observed)), _SUM_CONSTRAINT_WEIGHT)
    prevalence = normalize_sum(np.ones(class_count))
    for _ in range(3):  # the covariance depends on the fitted prevalence
        weights = normalize_sum(prevalence + 0.05) @ in_class
        prior_covariance = np.cov(moments.T, aweights=weights, bias=True) / group_count
        covariance = np.average(
            [sample_covariance, prior_covariance], 0, [group_count, _PRIOR_GROUP_COUNT]
        ) + _compute_cluster_covariance(residuals, weights, labelled.group_ids)
        factor = np.linalg.cholesky(covariance + ridge)
        distances = solve_triangular(factor, (class_means - observed).T, lower=True)
        prevalence = normalize_sum(nnls(np.vstack([distances, constraint]), expected)[0])
    # The ridge shrinks the directions of low variance, so each counts as a fraction.
    dimensions = np.trace(np.linalg.solve(covariance + ridge, covariance))
    return np.square(distances @ prevalence).sum(), max(
        dimensions - np.count_nonzero(prevalence) + 1, 1
    )


def _compute_cluster_covariance(residuals: Array, weights: Array, group_ids: Array) -> Array:
    """Return the cluster-robust covariance of the weighted mean of `residuals`."""
    totals = np.array([np.bincount(group_ids, weights * column) for column in residuals.T])
    return totals @ totals.T


def _compute_moments(ratios: Array) -> Array:
    return np.hstack([ratios, ratios**2, np.log(ratios + _LOG_FLOOR)])
