"""Class prevalence in a collection and in its subsets, corrected for a model's errors."""

from functools import cached_property

import numpy as np
import pandas as pd

from stance_sweep.analysis import label_shift, prevalence
from stance_sweep.analysis.prevalence import Stratum, WeightedSample
from stance_sweep.core.arrays import Array
from stance_sweep.core.authorship import encode_authors
from stance_sweep.core.missing_inputs import list_input_names, stack_masks, to_flags
from stance_sweep.ensemble.calibration import POOLED, Calibration
from stance_sweep.ensemble.selected_ensemble import normalize_sum
from stance_sweep.inference.model import Predictions

# Fewer labelled rows do not measure the model's errors on a class.
MIN_CLASS_ROWS = 10
# The values of `method` in JSON and DataFrames: the EM estimate, and classify-and-count.
CORRECTED = "corrected"
CLASSIFY_AND_COUNT = "counted"


class Quantifier:
    """Estimates class prevalence with one stratum for each target, since a model knows its prior.

    `is_measurable` marks the classes that have `MIN_CLASS_ROWS` labelled rows. The others get
    classify-and-count. With `per_author`, each author's posts have a total weight of 1.
    """

    def __init__(
        self,
        calibration: Calibration,
        posts: pd.DataFrame,
        predictions: Predictions,
        per_author: bool,
    ) -> None:
        self._posts = posts
        self._word_moments = calibration.word_moments
        self._predictions = predictions
        self._per_author = per_author
        self._by_target = calibration.by_target
        self._authors = encode_authors(posts)
        self._has_text = posts["text"].ne("").to_numpy()
        self._targets = calibration.encode_targets(posts["target"])
        self._strata = np.where(self._by_target, POOLED, self._targets)
        self.class_row_counts = np.bincount(
            calibration.rows.gold, minlength=predictions.probabilities.shape[1]
        )
        self.is_measurable = self.class_row_counts >= MIN_CLASS_ROWS
        if self.is_measurable.sum() < 2:
            self.is_measurable[:] = False
        indices = np.flatnonzero(self.is_measurable[calibration.rows.gold])
        self._labelled = calibration.rows.select_rows(indices)
        self._gold = np.unique(self._labelled.gold, return_inverse=True)[1]
        self._weights = self._compute_weights(self._labelled.authors)
        self._out_of_fold = np.array(
            [
                calibration.get_out_of_fold_probabilities(pattern)[indices]
                for pattern in predictions.patterns
            ]
        )[..., self.is_measurable]
        input_names = list_input_names(predictions.patterns)
        self._pattern_flags = np.array(
            [to_flags(pattern, input_names) for pattern in predictions.patterns], bool
        )
        self._is_missing = stack_masks(self._labelled.missing_inputs, input_names, len(self._gold))
        # [target, measurable class]. The last row, which `POOLED` indexes, counts all targets.
        self._target_row_counts = np.zeros(
            (len(calibration.target_digests) + 1, self.is_measurable.sum())
        )
        np.add.at(self._target_row_counts, (self._labelled.targets, self._gold), 1)
        self._target_row_counts[POOLED] = self.class_row_counts[self.is_measurable]
        self._references: dict[int, tuple[Array, Array]] = {}

    def estimate_prevalence(self, row_indices: Array, class_names: tuple[str, ...]) -> pd.DataFrame:
        """Return a row for each class, for the posts at `row_indices`."""
        weights = self._compute_weights(self._authors[row_indices])
        uncorrected = normalize_sum(
            np.bincount(self._predictions.labels[row_indices], weights, len(class_names))
        )
        author_count = len(np.unique(self._authors[row_indices]))
        corrected = np.full(len(class_names), np.nan)
        intervals = np.tile([0.0, 1.0], (len(class_names), 1))
        if strata := self._build_strata(row_indices):
            estimate = prevalence.estimate_prevalence(strata)
            remainder = 1 - uncorrected[~self.is_measurable].sum()
            corrected[self.is_measurable] = remainder * estimate.prevalence
            margins = self.compute_pooling_margins(row_indices)
            low = estimate.intervals[:, 0] * (1 - margins.sum() + margins).clip(0)
            high = (estimate.intervals[:, 1] + margins).clip(max=1)
            intervals[self.is_measurable] = remainder * np.column_stack([low, high])
        if self.method == CLASSIFY_AND_COUNT:
            # Neither estimate is known to be unbiased, so the interval spans both.
            shifted = intervals + np.nan_to_num(uncorrected - corrected)[:, None]
            intervals[:, 0] = np.minimum(intervals, shifted)[:, 0].clip(0)
            intervals[:, 1] = np.maximum(intervals, shifted)[:, 1].clip(max=1)
        is_corrected = ~np.isnan(corrected) & (self.method == CORRECTED)
        return pd.DataFrame(
            {
                "class": class_names,
                "share": np.where(is_corrected, corrected, uncorrected),
                "low": intervals[:, 0],
                "high": intervals[:, 1],
                "counted": uncorrected,
                "posts": len(row_indices),
                "authors": author_count,
                "corrected": corrected,
                "method": np.where(is_corrected, CORRECTED, CLASSIFY_AND_COUNT),
            }
        )

    def compute_pooling_margins(self, row_indices: Array) -> Array:
        """Return each measurable class's largest undetectable prevalence at `row_indices`.

        A model may never predict a class for a target that lacks it; pooled rows do not show that.
        The bound is the class's prevalence in all labelled rows, or 1 if label shift is rejected.
        """
        deficits = (1 - self._target_row_counts / MIN_CLASS_ROWS).clip(0)
        weights = self._compute_weights(self._authors[row_indices])
        bounds = normalize_sum(self._target_row_counts[POOLED]) if self.method == CORRECTED else 1
        return bounds * (normalize_sum(weights) @ deficits[self._strata[row_indices]])

    @cached_property
    def label_shift_p_value(self) -> float | None:
        """Bonferroni's p-value over outputs and words, or None if nothing can be corrected."""
        if not (strata := self._build_strata(np.flatnonzero(self._has_text))):
            return None
        p_values = [label_shift.compute_p_value(strata)]
        if self._word_moments:
            posts = self._posts[self._has_text]
            p_values.append(self._word_moments.compute_p_value(posts, self._strata[self._has_text]))
        return min(min(p_values) * len(p_values), 1.0)

    @property
    def method(self) -> str:
        """The estimate to report. It is the same in every group, so that groups are comparable."""
        p_value = self.label_shift_p_value
        return (
            CLASSIFY_AND_COUNT
            if p_value is None or p_value < label_shift.SIGNIFICANCE_LEVEL
            else CORRECTED
        )

    @property
    def unmeasured_post_count(self) -> int:
        """The number of posts whose target is new if the folds' were known, or the reverse."""
        if 2 * (self._labelled.targets != POOLED).sum() <= len(self._gold):
            return 0
        return int(((self._targets != POOLED) == self._by_target)[self._has_text].sum())

    def _compute_weights(self, authors: Array) -> Array:
        return 1 / _count_author_posts(authors) if self._per_author else np.ones(len(authors))

    def _build_strata(self, row_indices: Array) -> list[Stratum]:
        """Stratify the posts at `row_indices`, excluding any predicted as an unmeasurable class."""
        weights = self._compute_weights(self._authors[row_indices])
        is_included = self.is_measurable[self._predictions.labels[row_indices]]
        targets = self._strata[row_indices]
        masks = {
            int(code): is_included & (targets == code) for code in np.unique(targets[is_included])
        }
        return [
            self._build_stratum(code, row_indices[mask], weights[mask])
            for code, mask in masks.items()
        ]

    def _select_reference(self, target: int) -> tuple[Array, Array]:
        """Return the labelled rows' indices for `target`, and their probabilities by pattern.

        For a class with under `MIN_CLASS_ROWS` rows in `target`, all targets' rows are pooled.
        """
        targets = self._labelled.targets
        in_target = (targets == target) | (target == POOLED)
        row_counts = self._target_row_counts[target]
        indices = np.flatnonzero(in_target | (row_counts < MIN_CLASS_ROWS)[self._gold])
        out_of_fold = self._out_of_fold
        if len(indices) > in_target.sum() > 0:
            out_of_fold = np.array(
                [
                    prevalence.align_targets(probabilities, self._gold, targets, target)
                    for probabilities in out_of_fold
                ]
            )
        return indices, out_of_fold[:, indices]

    def _build_stratum(self, target: int, row_indices: Array, weights: Array) -> Stratum:
        """Pair the posts at `row_indices`, with `weights`, and the labelled rows for `target`."""
        if target not in self._references:
            self._references[target] = self._select_reference(target)
        labelled_indices, out_of_fold = self._references[target]
        gold = self._gold[labelled_indices]
        labelled_authors = self._labelled.authors[labelled_indices]
        labelled_weights = self._weights[labelled_indices]
        pattern_weights = self._compute_pattern_weights(labelled_indices, row_indices, weights)
        mixture = (pattern_weights[..., None] * out_of_fold).sum(0)
        # If the errors within an author are perfectly correlated, their posts are one observation.
        power = prevalence.compute_author_error_correlation(mixture, gold, labelled_authors) ** 2
        likelihood_weights = np.minimum(
            labelled_weights, _count_author_posts(labelled_authors) ** -power
        )
        compute_ratios = prevalence.fit_likelihood_ratios(
            np.vstack(list(out_of_fold)),
            np.tile(gold, len(pattern_weights)),
            (pattern_weights * likelihood_weights).ravel(),
        )
        labelled = WeightedSample(
            ratios=compute_ratios(mixture),
            weights=labelled_weights,
            likelihood_weights=likelihood_weights,
            group_ids=self._labelled.group_ids[labelled_indices],
        )
        probabilities = self._predictions.probabilities[np.ix_(row_indices, self.is_measurable)]
        authors = self._authors[row_indices]
        posts = WeightedSample(
            ratios=compute_ratios(probabilities),
            weights=weights,
            likelihood_weights=np.minimum(weights, _count_author_posts(authors) ** -power),
            group_ids=authors,
        )
        return Stratum(posts, labelled, gold)

    def _compute_pattern_weights(
        self, labelled_indices: Array, row_indices: Array, weights: Array
    ) -> Array:
        """Return the probability of each missing-input pattern, as [patterns, labelled rows].

        A labelled row keeps its own missing inputs, and loses others until the rates match those
        of the posts at `row_indices`. The measured errors are then those of the fallback models
        that predicted these posts.
        """
        pattern_flags = self._pattern_flags
        is_missing = self._is_missing[labelled_indices]
        post_flags = pattern_flags[self._predictions.pattern_indices[row_indices]]
        post_rates = np.average(post_flags, 0, weights)
        labelled_rates = np.average(is_missing, 0, self._weights[labelled_indices])
        added_rates = ((post_rates - labelled_rates) / (1 - labelled_rates).clip(1e-9)).clip(0, 1)
        rates = np.where(is_missing, 1, added_rates)
        return np.where(pattern_flags[:, None], rates, 1 - rates).prod(2)


def _count_author_posts(authors: Array) -> Array:
    """Return, for each entry of `authors`, the number of entries with that author."""
    _, codes, counts = np.unique(authors, return_inverse=True, return_counts=True)
    return counts[codes].astype(float)
