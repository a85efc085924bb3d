"""Class means of hashed word counts, and a test that other posts are a mixture of them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy.sparse as sp

from stance_sweep.core.arrays import Array
from stance_sweep.data.deduplication import compute_text_ids, make_duplicate_key
from stance_sweep.data.splits import compute_resampling_groups

# Many words share a bucket and many posts a mean, so no text can be read from one.
_BUCKET_COUNT = 512
_MIN_GROUP_COUNT = 10
_MAX_CELL_COUNT = 300
_MAX_TESTED_POSTS = 10_000
_SUM_CONSTRAINT_WEIGHT = 1e4


@dataclass(frozen=True, eq=False)
class WordMoments:
    """`means` and their sampling `variances`, each [cells, buckets], and each cell's stratum.

    A cell is the rows of one class in one stratum, such as a target.
    """

    means: Array
    variances: Array
    strata: Array

    @classmethod
    def fit(cls, texts: list[str], labels: Array, strata: Array, group_ids: Array) -> WordMoments:
        """Summarise `texts` in the largest cells that have enough distinct `group_ids`."""
        vectors = _hash_words(texts)
        cells = pd.Series(labels).groupby([labels, strata]).indices.values()
        cells = [cell for cell in cells if len(np.unique(group_ids[cell])) >= _MIN_GROUP_COUNT]
        cells = sorted(cells, key=len, reverse=True)[:_MAX_CELL_COUNT]
        moments = np.empty((2, len(cells), _BUCKET_COUNT), np.float32)
        for index, cell in enumerate(cells):
            moments[:, index] = _compute_moments(vectors[cell], group_ids[cell])[:2]
        return cls(moments[0], moments[1], strata[[cell[0] for cell in cells]])

    def compute_p_value(self, posts: pd.DataFrame, strata: Array) -> float:
        """Return the p-value of the hypothesis that each stratum of `posts` mixes its cells."""
        from scipy.stats import chi2

        posts = posts.assign(stratum=strata)
        posts = posts.sample(min(len(posts), _MAX_TESTED_POSTS), random_state=0)
        results = []
        for stratum, stratum_posts in posts.groupby("stratum"):
            text_ids = compute_text_ids(stratum_posts["text"])
            _, group_ids = compute_resampling_groups(stratum_posts, text_ids)
            cells = self.strata == stratum
            if cells.any() and len(np.unique(group_ids)) >= _MIN_GROUP_COUNT:
                vectors = _hash_words(stratum_posts["text"].tolist())
                results.append(self._compute_statistic(cells, vectors, group_ids))
        return float(chi2.sf(*np.sum(results, axis=0))) if results else 1.0

    def _compute_statistic(
        self, cells: Array, vectors: sp.csr_array, group_ids: Array
    ) -> tuple[float, float]:
        """Return a chi-squared statistic and Satterthwaite's degrees of freedom.

        This is kernel mean matching (Zhang et al., 2013), with a linear kernel and a residual that
        is studentised by bucket.
        """
        from scipy.optimize import nnls

        mean, sample_variance, deviations = _compute_moments(vectors, group_ids)
        constraint = np.full(cells.sum(), _SUM_CONSTRAINT_WEIGHT)
        right_side = np.append(np.zeros(_BUCKET_COUNT), _SUM_CONSTRAINT_WEIGHT)
        weights = np.full(cells.sum(), 1 / cells.sum())
        for _ in range(3):  # the variance depends on the fitted weights
            variance = sample_variance + weights**2 @ self.variances[cells]
            scale = np.sqrt(variance + variance.mean() / 4 + 1e-12)
            distances = ((self.means[cells] - mean) / scale).T
            weights = nnls(np.vstack([distances, constraint]), right_side)[0]
        covariance = (deviations / scale).T @ (deviations / scale)
        degrees_of_freedom = np.trace(covariance) ** 2 / max(np.square(covariance).sum(), 1e-30)
        ratio = np.square(distances @ weights).sum() / max((variance / scale**2).sum(), 1e-30)
        return ratio * degrees_of_freedom, max(degrees_of_freedom, 1)


def _hash_words(texts: list[str]) -> sp.csr_array:
    """Return a unit vector for each text. Saved models depend on these exact values."""
    from sklearn.feature_extraction import FeatureHasher
    from sklearn.preprocessing import normalize

    hasher = FeatureHasher(_BUCKET_COUNT, input_type="string", dtype=np.float32)
    words = (
        {word.encode(errors="replace") for word in make_duplicate_key(text).split()}
        for text in texts
    )
    return sp.csr_array(normalize(hasher.transform(words)))


def _compute_moments(vectors: sp.csr_array, group_ids: Array) -> tuple[Array, Array, Array]:
    """Return the mean, its cluster-robust variance, and each group's contribution to its error."""
    _, codes, sizes = np.unique(group_ids, return_inverse=True, return_counts=True)
    # A group of n posts counts as the square root of n, so that no prolific author dominates.
    group_weights = np.sqrt(sizes) / np.sqrt(sizes).sum()
    averaging = sp.csr_array((1 / sizes[codes], (codes, np.arange(len(codes)))))
    group_means = (averaging @ vectors).toarray()
    mean = group_weights @ group_means
    deviations = (group_means - mean) * (group_weights / np.sqrt(1 - group_weights))[:, None]
    return mean, np.square(deviations).sum(0), deviations
