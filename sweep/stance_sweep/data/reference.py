"""Select the labelled rows that scores and calibration should describe."""

import numpy as np
from scipy.special import ndtri

from stance_sweep.core.arrays import Array

# Lenient, because wrongly pooling biases an estimate, while wrongly separating only widens it.
SIGNIFICANCE_LEVEL = 0.1


def select_reference_rows(
    is_dev: Array, group_ids: Array, labels: Array, probabilities: Array
) -> Array:
    """Return a row mask: the dev rows if they differ from the training rows, otherwise all rows.

    The files differ if their labels agree to a different degree with the out-of-fold
    `probabilities` ([rows, classes]), overall or in one class, or if their class frequencies
    differ. Rows with the same value in `group_ids` are treated as correlated.
    """
    all_rows = np.ones(len(labels), bool)
    if is_dev.all() or not is_dev.any():
        return all_rows
    agreement = probabilities[np.arange(len(labels)), labels]
    is_correct = probabilities.argmax(1) == labels
    class_masks = [labels == label for label in np.unique(labels)]
    # Each family of statistics is one Bonferroni-corrected test.
    families = [[agreement], class_masks + [mask & is_correct for mask in class_masks]]
    for statistics in families:
        threshold = ndtri(1 - SIGNIFICANCE_LEVEL / 2 / len(statistics))
        if any(_compute_z_score(values, is_dev, group_ids) > threshold for values in statistics):
            return is_dev
    return all_rows


def _compute_z_score(values: Array, is_dev: Array, group_ids: Array) -> float:
    """Return the absolute difference between the two files' means, in standard errors.

    The covariance within a group is pooled over both files, as a dev file may have few groups.
    """
    values = values.astype(float)
    dev_mean = values[is_dev].mean()
    train_mean = values[~is_dev].mean()
    residuals = values - np.where(is_dev, dev_mean, train_mean)
    variance = np.square(residuals).mean()
    sizes = np.bincount(group_ids)
    cross_products = np.square(np.bincount(group_ids, residuals)).sum() - np.square(residuals).sum()
    covariance = np.clip(cross_products / max(sizes @ (sizes - 1), 1), 0, variance)
    contrast = np.where(is_dev, 1 / is_dev.sum(), -1 / (~is_dev).sum())
    squared_error = (variance - covariance) * (contrast @ contrast)
    squared_error += covariance * np.square(np.bincount(group_ids, contrast)).sum()
    return abs(dev_mean - train_mean) / max(squared_error**0.5, 1e-6)
