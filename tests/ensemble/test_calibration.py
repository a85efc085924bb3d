from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from stance_sweep import load_model
from stance_sweep.core.missing_inputs import MISSING_TARGET, NO_MISSING_INPUTS
from stance_sweep.ensemble.calibration import Calibration, CalibrationRows

CLAIM = "The mayor secretly sold the harbour"
FORMAT_2_MODEL = Path(__file__).parents[1] / "stored" / "format-2" / "model"


def fit_calibration(row_counts):
    """Return synthetic rows, sorted by author as many files are, and their calibration."""
    rng = np.random.default_rng(0)
    authors = np.arange(len(row_counts)).repeat(row_counts)
    row_count = len(authors)
    rows = CalibrationRows(
        {NO_MISSING_INPUTS: rng.dirichlet([1, 1, 1], row_count).astype("f4")},
        rng.integers(3, size=row_count),
        authors,
        authors,
        np.resize([CLAIM, "another claim"], row_count),
        {},
    )
    return rows, Calibration.fit(rows, np.ones(row_count), by_target=False)


def test_to_arrays_reveals_no_row_order_author_code_or_text():
    rows, calibration = fit_calibration([2] * 300)
    arrays = calibration.to_arrays()
    indices = (
        (arrays["probabilities"][0, :, None] == rows.out_of_fold[NO_MISSING_INPUTS])
        .all(2)
        .argmax(1)
    )
    np.testing.assert_array_equal(arrays["gold"], rows.gold[indices])
    for stored in (np.arange(600), arrays["authors"], arrays["units"]):
        assert abs(np.corrcoef(stored, indices)[0, 1]) < 0.2
    assert not any(b"harbour" in array.tobytes() for array in arrays.values())


def test_fit_row_count_identifies_no_author():
    _, calibration = fit_calibration([412, 90, 41, 40, 38, 37, 9, *[3] * 20, *[1] * 50])
    row_counts = np.bincount(calibration.rows.authors)
    assert sorted(row_counts) == [1] * 50 + [3] * 22 + [38] * 5


def test_fit_with_few_authors_stores_no_author_groups():
    _, calibration = fit_calibration([50, 20])
    assert len(set(calibration.rows.authors)) == 70


def test_from_arrays_inverts_to_arrays():
    _, calibration = fit_calibration([2] * 40)
    np.testing.assert_equal(
        Calibration.from_arrays(calibration.to_arrays()).to_arrays(), calibration.to_arrays()
    )


def test_from_arrays_with_format_2_keeps_and_shuffles_rows():
    stored = load_file(FORMAT_2_MODEL / "arrays.safetensors")["calibration.gold"].tolist()
    gold = load_model(FORMAT_2_MODEL).calibration.to_arrays()["gold"].tolist()
    assert gold != stored and sorted(gold) == sorted(stored)


def test_from_arrays_restores_plugin_fallback():
    rows, _ = fit_calibration([2] * 40)
    pattern = frozenset({"no_party"})
    rows = replace(
        rows,
        out_of_fold={**rows.out_of_fold, pattern: np.eye(3)[rows.gold] * 0.4 + 0.2},
        missing_inputs={"no_party": rows.gold == 0},
    )
    calibration = Calibration.from_arrays(Calibration.fit(rows, np.ones(80), False).to_arrays())
    is_missing = calibration.rows.missing_inputs["no_party"]
    np.testing.assert_array_equal(is_missing, calibration.rows.gold == 0)
    probabilities = calibration.get_out_of_fold_probabilities(pattern | {MISSING_TARGET})
    assert probabilities[np.arange(80), calibration.rows.gold].min() > 0.99
