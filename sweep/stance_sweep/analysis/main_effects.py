"""Main effects of hyperparameters on the validation score, and the expected maximum score."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stance_sweep.core.arrays import Array
from stance_sweep.core.records import DISABLED_VALUES, Trial

FAMILY_WISE_ERROR_RATE = 0.05
_MIN_TRIALS_PER_LEVEL = 3
# A numeric hyperparameter with more distinct values is binned into terciles.
_MAX_LEVELS = 8
_CURVE_POINT_COUNT = 24


@dataclass(frozen=True)
class MainEffect:
    """The effect of one hyperparameter value, among the trials where the hyperparameter is active.

    Attributes:
        setting: The hyperparameter's name.
        value: The value whose effect this is.
        baseline: The reference value.
        change: The score with `value` minus the score with `baseline`.
        interval: The Bonferroni-corrected confidence interval of `change`.
        trials: The number of trials that have `value`.
        matters: Whether `change` is significant.
    """

    setting: str
    value: Any
    baseline: Any
    change: float
    interval: tuple[float, float]
    trials: int
    matters: bool


@dataclass(frozen=True)
class _Contrast:
    """`value` against `reference`. `has_value` and `is_active` are masks over the trials."""

    hyperparameter: str
    value: Any
    reference: Any
    has_value: Array
    is_active: Array


def get_comparable_score(trial: Trial) -> float:
    """Return the low-fidelity score of `trial` if it has one, and otherwise its score.

    Only the top trials are retrained at full fidelity, so their scores would bias a comparison.
    """
    return trial.score if trial.screened_score is None else trial.screened_score


def compute_main_effects(
    trials: Sequence[Trial], hyperparameters: Sequence[str]
) -> tuple[list[MainEffect], list[str]]:
    """Estimate the main effects of `hyperparameters` from the complete `trials`.

    Returns:
        The effects, largest first, and the hyperparameters that vary but are not estimable.
    """
    contrasts = list(_iter_contrasts(trials, hyperparameters))
    effects = _fit_regression(contrasts, trials)
    effects.sort(key=lambda effect: -abs(effect.change))
    varying = {contrast.hyperparameter for contrast in contrasts}
    return effects, sorted(varying - {effect.setting for effect in effects})


def compute_expected_maximum_curve(scores: Array) -> list[dict[str, float]]:
    """Return the expected maximum of n `scores` drawn without replacement, for a range of n."""
    sorted_scores = np.sort(scores)
    count = len(scores)
    sample_sizes = np.geomspace(1, max(count, 1), _CURVE_POINT_COUNT).round().astype(int)
    curve = []
    for sample_size in np.unique(sample_sizes)[:count]:
        # cdf[r] is the probability that the whole sample comes from the lowest r scores.
        ratios = (1 - sample_size / np.arange(count, 0, -1)).clip(0)
        cdf = np.append(1, ratios.cumprod())[::-1]
        curve.append({"trials": int(sample_size), "score": float(np.diff(cdf) @ sorted_scores)})
    return curve


def _iter_contrasts(trials: Sequence[Trial], hyperparameters: Sequence[str]) -> Iterator[_Contrast]:
    """Yield a contrast of each level of each hyperparameter against its first level."""
    for name in hyperparameters:
        values = [trial.config.get(name) for trial in trials]
        active_values = sorted(value for value in values if value is not None)
        levels = sorted(set(active_values), key=lambda value: (value not in DISABLED_VALUES, value))
        if len(levels) > _MAX_LEVELS and not isinstance(levels[0], str):
            low = active_values[len(active_values) // 3]
            high = active_values[2 * len(active_values) // 3]
            levels = [f"<{low:.2g}", "middle", f">{high:.2g}"]
            values = [
                None if value is None else levels[(value >= low) + (value > high)]
                for value in values
            ]
        counts = Counter(values)
        levels = [level for level in levels if counts[level] >= _MIN_TRIALS_PER_LEVEL]
        is_active = np.array([value in levels for value in values])
        for level in levels[1:]:
            has_value = np.array([value == level for value in values])
            yield _Contrast(name, level, levels[0], has_value, is_active)


def _fit_regression(contrasts: list[_Contrast], trials: Sequence[Trial]) -> list[MainEffect]:
    """Regress the scores on all `contrasts` jointly, so that large effects do not mask small ones.

    A column is centred where its hyperparameter is active and zero elsewhere. The parent of a
    conditional hyperparameter then gets the effect of being enabled, averaged over the child.
    """
    from scipy.stats import t

    if not contrasts:
        return []
    scores = np.array([get_comparable_score(trial) for trial in trials])
    columns = [
        (contrast.has_value - contrast.has_value[contrast.is_active].mean()) * contrast.is_active
        for contrast in contrasts
    ]
    # Low-fidelity trials train for less time, which would confound the hyperparameters' effects.
    is_screened = [trial.screened_score is not None for trial in trials]
    design = np.column_stack([*columns, np.ones(len(scores)), is_screened])
    rank = np.linalg.matrix_rank(design)
    degrees_of_freedom = len(scores) - rank
    if degrees_of_freedom < 2:
        return []
    pseudoinverse = np.linalg.pinv(design)
    coefficients = pseudoinverse @ scores
    is_identifiable = np.isclose(np.diagonal(pseudoinverse @ design), 1)
    residuals = scores - design @ coefficients
    basis = np.linalg.svd(design, full_matrices=False).U[:, :rank]

    def compute_standard_errors(cluster_ids: Array) -> Array:
        shifts = _compute_jackknife_shifts(basis, residuals, cluster_ids)
        return np.linalg.norm(pseudoinverse @ basis @ shifts.T, axis=1)

    trial_ids = np.arange(len(trials))
    screening_ids = _get_screening_clusters(trials)
    errors_by_trial = compute_standard_errors(trial_ids)
    errors_by_screening_group = compute_standard_errors(screening_ids)
    quantile = 1 - FAMILY_WISE_ERROR_RATE / 2 / len(contrasts)  # Bonferroni
    effects = []
    for index, contrast in enumerate(contrasts):
        treated = contrast.has_value
        control = contrast.is_active & ~contrast.has_value
        # A hyperparameter of the shared encoders has one independent sample per screening group.
        if np.isin(screening_ids[treated], screening_ids[control]).any():
            cluster_ids, standard_errors = trial_ids, errors_by_trial
        else:
            cluster_ids, standard_errors = screening_ids, errors_by_screening_group
        cluster_count = min(len(np.unique(cluster_ids[mask])) for mask in (treated, control))
        if not is_identifiable[index] or cluster_count < 2:
            continue
        critical_value = t.ppf(quantile, min(cluster_count - 1, degrees_of_freedom))
        margin = float(standard_errors[index] * critical_value)
        change = float(coefficients[index])
        effects.append(
            MainEffect(
                setting=contrast.hyperparameter,
                value=contrast.value,
                baseline=contrast.reference,
                change=change,
                interval=(change - margin, change + margin),
                trials=int(treated.sum()),
                matters=abs(change) > margin + 1e-9,
            )
        )
    return effects


def _compute_jackknife_shifts(basis: Array, residuals: Array, cluster_ids: Array) -> Array:
    """Return the change in the coefficients of the orthonormal `basis` without each cluster.

    Standard errors from these shifts are robust to heteroscedasticity.
    """
    order = np.argsort(cluster_ids, kind="stable")
    cluster_sizes = np.bincount(cluster_ids)[cluster_ids[order]]
    shifts = []
    for size in np.unique(cluster_sizes):
        row_indices = order[cluster_sizes == size].reshape(-1, size)
        left, singular_values, right = np.linalg.svd(basis[row_indices], full_matrices=False)
        # A direction with leverage 1 is not identified without this cluster, so its shift is 0.
        remainder = 1 - singular_values**2
        scales = singular_values / np.where(remainder > 1e-9, remainder, np.inf)
        projections = np.einsum("ut,utd->ud", residuals[row_indices], left)
        shifts.append(np.einsum("ud,udb->ub", scales * projections, right))
    return np.concatenate(shifts)


def _get_screening_clusters(trials: Sequence[Trial]) -> Array:
    """Return a cluster id for each trial. Trials that shared encoders have the same id."""
    keys = [
        trial.number if trial.screening_group is None else trial.screening_group for trial in trials
    ]
    return np.unique(keys, return_inverse=True)[1]
