"""A model's out-of-fold predictions, de-identified, and the temperature scaling fitted on them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from stance_sweep.core.arrays import Array, Arrays, compute_digest, pack_json, unpack_json
from stance_sweep.core.missing_inputs import (
    BUILT_IN_INPUT_NAMES,
    MissingInputMasks,
    MissingInputs,
    from_flags,
    list_input_names,
    sort_input_names,
    stack_masks,
    to_flags,
)
from stance_sweep.data.deduplication import normalize_text
from stance_sweep.ensemble.selected_ensemble import scale_temperature
from stance_sweep.ensemble.temperature import compute_temperature_losses
from stance_sweep.features.word_moments import WordMoments

# A target with fewer labelled rows is pooled with all rows, and has the code `POOLED`.
MIN_TARGET_ROWS = 30
POOLED = -1
# Each stored row count is common to this many authors or more, so a count identifies no author.
MIN_AUTHORS_PER_ROW_COUNT = 5
_INVERSE_TEMPERATURES = np.geomspace(0.125, 8, 73)


@dataclass(frozen=True, eq=False)
class CalibrationRows:
    """Arrays with one entry for each labelled row.

    Attributes:
        out_of_fold: The uncalibrated probabilities of each missing-input pattern's ensemble.
        group_ids: The groups that the folds kept together.
        missing_inputs: The inputs that the rows themselves are missing.
    """

    out_of_fold: Mapping[MissingInputs, Array]
    gold: Array
    group_ids: Array
    authors: Array
    targets: Array
    missing_inputs: MissingInputMasks

    def select_rows(self, row_indices: Array) -> CalibrationRows:
        return CalibrationRows(
            {pattern: values[row_indices] for pattern, values in self.out_of_fold.items()},
            self.gold[row_indices],
            self.group_ids[row_indices],
            self.authors[row_indices],
            self.targets[row_indices],
            {name: mask[row_indices] for name, mask in self.missing_inputs.items()},
        )


@dataclass(frozen=True, eq=False)
class Calibration:
    """What calibrated probabilities and prevalence estimates need, with no key to a post or person.

    Attributes:
        rows: The shuffled rows, whose codes are numbered after the shuffle. `rows.targets` indexes
            `target_digests`, or is `POOLED`.
        by_target: Whether the folds were split by target.
        word_moments: Statistics for the label-shift test. None if new posts are expected to have a
            different vocabulary.
    """

    rows: CalibrationRows
    inverse_temperatures: Mapping[MissingInputs, float]
    target_digests: list[str]
    by_target: bool
    word_moments: WordMoments | None = None

    @classmethod
    def fit(cls, rows: CalibrationRows, weights: Array, by_target: bool) -> Calibration:
        """Fit on `rows`, whose `targets` are text. `weights` apply to the temperature's loss."""
        temperatures = _fit_inverse_temperatures(rows, weights)
        anonymous_rows = _generalize_row_counts(_shuffle_rows(rows))
        return cls._from_shuffled_rows(anonymous_rows, temperatures, by_target)

    def calibrate_probabilities(self, pattern: MissingInputs, probabilities: Array) -> Array:
        """Apply the temperature of `pattern` to `probabilities`, which keeps the classes' order."""
        inverse_temperature = self.inverse_temperatures[self._get_measured_pattern(pattern)]
        return scale_temperature(probabilities, inverse_temperature)

    def get_out_of_fold_probabilities(self, pattern: MissingInputs) -> Array:
        """Return the labelled rows' calibrated probabilities under the ensemble for `pattern`."""
        probabilities = self.rows.out_of_fold[self._get_measured_pattern(pattern)]
        return self.calibrate_probabilities(pattern, probabilities.astype(float))

    def encode_targets(self, targets: pd.Series) -> Array:
        """Return the index of each of `targets` in `target_digests`, or `POOLED`."""
        return pd.Index(self.target_digests, dtype="str").get_indexer(_digest_targets(targets))

    def to_arrays(self) -> Arrays:
        patterns = list(self.rows.out_of_fold)
        names = sort_input_names([*BUILT_IN_INPUT_NAMES, *list_input_names(patterns)])
        metadata: dict[str, Any] = {
            "cases": [to_flags(pattern, names) for pattern in patterns],
            "inverse_temperatures": [self.inverse_temperatures[pattern] for pattern in patterns],
            "target_digests": self.target_digests,
            "by_target": self.by_target,
        }
        if len(names) > len(BUILT_IN_INPUT_NAMES):
            metadata["input_names"] = names
        arrays = {
            "metadata": pack_json(metadata),
            "probabilities": np.stack(list(self.rows.out_of_fold.values())),
            "gold": self.rows.gold,
            "units": self.rows.group_ids,
            "authors": self.rows.authors,
            "targets": self.rows.targets,
            "missing_inputs": stack_masks(self.rows.missing_inputs, names, len(self.rows.gold)),
        }
        if self.word_moments:
            arrays["word_means"] = self.word_moments.means
            arrays["word_variances"] = self.word_moments.variances
            arrays["word_strata"] = self.word_moments.strata
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Calibration:
        if "metadata" not in arrays:
            return cls._from_format_2_arrays(arrays)
        metadata = unpack_json(arrays["metadata"])
        names = metadata.get("input_names", BUILT_IN_INPUT_NAMES)
        patterns = [from_flags(flags, names) for flags in metadata["cases"]]
        rows = CalibrationRows(
            out_of_fold=dict(zip(patterns, arrays["probabilities"], strict=True)),
            gold=arrays["gold"],
            group_ids=arrays["units"],
            authors=arrays["authors"],
            targets=arrays["targets"],
            missing_inputs=_unstack_masks(arrays["missing_inputs"], names),
        )
        temperatures = dict(zip(patterns, metadata["inverse_temperatures"], strict=True))
        moments = None
        if "word_means" in arrays:
            moments = WordMoments(
                arrays["word_means"], arrays["word_variances"], arrays["word_strata"]
            )
        return cls(rows, temperatures, metadata["target_digests"], metadata["by_target"], moments)

    @classmethod
    def _from_format_2_arrays(cls, arrays: Arrays) -> Calibration:
        """Migrate `arrays`, keeping every row so that the prevalence estimates do not change."""
        pattern_flags, targets, by_target = unpack_json(arrays["notes"])
        patterns = [from_flags(flags, BUILT_IN_INPUT_NAMES) for flags in pattern_flags]
        rows = CalibrationRows(
            out_of_fold=dict(zip(patterns, arrays["beliefs"], strict=True)),
            gold=arrays["gold"],
            group_ids=arrays["units"],
            authors=arrays["authors"],
            targets=np.array(targets, object),
            missing_inputs=_unstack_masks(arrays["lacks"], BUILT_IN_INPUT_NAMES),
        )
        temperatures = _fit_inverse_temperatures(rows, arrays["copies"])
        return cls._from_shuffled_rows(_shuffle_rows(rows), temperatures, by_target)

    @classmethod
    def _from_shuffled_rows(
        cls, rows: CalibrationRows, temperatures: Mapping[MissingInputs, float], by_target: bool
    ) -> Calibration:
        """Renumber the codes of `rows` in row order, and replace the targets' text by digests."""
        digests = _digest_targets(rows.targets)
        counts = digests.value_counts()
        stratified = counts.index[(counts >= MIN_TARGET_ROWS) & (len(counts) > 1)].sort_values()
        names = list_input_names(rows.out_of_fold)
        encoded = replace(
            rows,
            group_ids=pd.factorize(rows.group_ids)[0],
            authors=pd.factorize(rows.authors)[0],
            targets=stratified.get_indexer(digests),
            missing_inputs={
                name: mask for name, mask in rows.missing_inputs.items() if name in names
            },
        )
        return cls(encoded, temperatures, stratified.tolist(), by_target)

    def _get_measured_pattern(self, pattern: MissingInputs) -> MissingInputs:
        """Return `pattern` without the inputs whose fallback models were not cross-validated."""
        return pattern.intersection(list_input_names(self.rows.out_of_fold))


def _unstack_masks(matrix: Array, names: Sequence[str]) -> MissingInputMasks:
    return dict(zip(names, matrix.T, strict=True))


def _fit_inverse_temperatures(rows: CalibrationRows, weights: Array) -> dict[MissingInputs, float]:
    temperatures = {}
    for pattern, probabilities in rows.out_of_fold.items():
        losses = compute_temperature_losses(
            probabilities, rows.gold, weights, _INVERSE_TEMPERATURES
        )
        temperatures[pattern] = float(_INVERSE_TEMPERATURES[losses.argmin()])
    return temperatures


def _shuffle_rows(rows: CalibrationRows) -> CalibrationRows:
    """Shuffle `rows`, seeded with their labels: reproducible only by those who have the labels."""
    rng = np.random.default_rng(int(compute_digest(rows.gold, rows.authors), 16))
    return rows.select_rows(rng.permutation(len(rows.gold)))


def _generalize_row_counts(rows: CalibrationRows) -> CalibrationRows:
    """Drop rows until each author's row count is k-anonymous (Sweeney, 2002).

    Otherwise the author of exactly 412 posts could be identified, with their labels. With too few
    authors for that, each row gets a distinct author code.
    """
    codes = pd.factorize(rows.authors)[0]
    row_counts = np.bincount(codes)
    if len(row_counts) < MIN_AUTHORS_PER_ROW_COUNT:
        return replace(rows, authors=np.arange(len(codes)))
    limits = np.zeros_like(row_counts)
    for row_count in np.unique(row_counts)[::-1]:
        is_pending = (row_counts >= row_count) & (limits == 0)
        if is_pending.sum() >= MIN_AUTHORS_PER_ROW_COUNT:
            limits[is_pending] = row_count
    ranks = pd.Series(codes).groupby(codes).cumcount().to_numpy()
    # Shuffle again: the rows that remain of a truncated author are the early ones.
    return _shuffle_rows(rows.select_rows(np.flatnonzero(ranks < limits[codes])))


def _digest_targets(targets: pd.Series | Array) -> pd.Index:
    codes, spellings = pd.factorize(targets)
    digests = [compute_digest(normalize_text(spelling)) for spelling in spellings]
    return pd.Index(digests, dtype="str")[codes]
