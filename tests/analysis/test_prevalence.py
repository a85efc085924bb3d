from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from builders import LABELS
from stance_sweep.analysis.quantifier import Quantifier
from stance_sweep.core.missing_inputs import MISSING_GRAPH, NO_MISSING_INPUTS
from stance_sweep.ensemble.calibration import Calibration, CalibrationRows
from stance_sweep.inference.model import Predictions

TRAINING_PREVALENCE = [0.2, 0.5, 0.3]
SHIFTED_PREVALENCE = [0.6, 0.3, 0.1]


class Sample(NamedTuple):
    probabilities: np.ndarray
    gold: np.ndarray
    authors: np.ndarray
    targets: np.ndarray


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def draw_sample(
    rng, prevalence, author_count, posts_per_author=1, prior=TRAINING_PREVALENCE, target=""
):
    """Draw authors with one label each, and an overconfident model's correlated outputs."""
    authors = np.arange(author_count).repeat(posts_per_author)
    gold = rng.choice(3, author_count, p=prevalence)[authors]
    author_noise = rng.normal(size=(author_count, 3))[authors]
    noise = 0.8 * author_noise + 0.6 * rng.normal(size=(len(gold), 3))
    probabilities = softmax(2 * (1.5 * (1.5 * np.eye(3)[gold] + noise) + np.log(prior)), 1)
    return Sample(probabilities, gold, authors, np.full(len(gold), target))


def concatenate_samples(*samples):
    return Sample(*map(np.concatenate, zip(*samples, strict=True)))


def fit_calibration(labelled, fallback_probabilities=None):
    """`fallback_probabilities` are those of the fallback models, by missing-input pattern."""
    rows = CalibrationRows(
        out_of_fold={NO_MISSING_INPUTS: labelled.probabilities, **(fallback_probabilities or {})},
        gold=labelled.gold,
        group_ids=labelled.authors,
        authors=labelled.authors,
        targets=labelled.targets,
        missing_inputs={},
    )
    return Calibration.fit(rows, np.ones(len(labelled.gold)), by_target=False)


def make_posts(sample):
    authors = sample.authors.astype(str)
    return pd.DataFrame({"author": authors, "text": "x", "target": sample.targets})


def make_quantifier(labelled, unlabelled, per_author=False):
    calibration = fit_calibration(labelled)
    probabilities = calibration.calibrate_probabilities(NO_MISSING_INPUTS, unlabelled.probabilities)
    pattern_indices = np.zeros(len(probabilities), int)
    predictions = Predictions(
        probabilities, probabilities.argmax(1), pattern_indices, [NO_MISSING_INPUTS]
    )
    return Quantifier(calibration, make_posts(unlabelled), predictions, per_author)


def estimate_prevalence(labelled, unlabelled, per_author=False):
    quantifier = make_quantifier(labelled, unlabelled, per_author)
    return quantifier.estimate_prevalence(np.arange(len(unlabelled.gold)), tuple(LABELS))


def test_estimate_prevalence_removes_bias_of_classify_and_count(rng):
    labelled = draw_sample(rng, TRAINING_PREVALENCE, 5000)
    table = estimate_prevalence(labelled, draw_sample(rng, SHIFTED_PREVALENCE, 10_000))
    np.testing.assert_allclose(table["share"], SHIFTED_PREVALENCE, atol=0.02)
    assert table["counted"][0] < SHIFTED_PREVALENCE[0] - 0.1


@pytest.mark.slow
@pytest.mark.parametrize(("labelled_count", "unlabelled_count"), [(80, 400), (400, 80)])
def test_estimate_prevalence_intervals_cover_variance_of_both_samples(
    rng, labelled_count, unlabelled_count
):
    table = pd.concat(
        estimate_prevalence(
            draw_sample(rng, TRAINING_PREVALENCE, labelled_count, 8),
            draw_sample(rng, SHIFTED_PREVALENCE, unlabelled_count, 8),
        )
        for _ in range(40)
    )
    expected = np.tile(SHIFTED_PREVALENCE, 40)
    assert ((table["low"] <= expected) & (expected <= table["high"])).mean() >= 0.9
    assert (table["high"] - table["low"]).mean() < 6 * (table["share"] - expected).std()


def test_estimate_prevalence_with_uninformative_model_has_wide_intervals(rng):
    labelled = draw_sample(rng, TRAINING_PREVALENCE, 500)
    unlabelled = draw_sample(rng, SHIFTED_PREVALENCE, 500)
    table = estimate_prevalence(labelled._replace(gold=rng.permutation(labelled.gold)), unlabelled)
    assert (table["high"] - table["low"]).min() > 0.9


def test_estimate_prevalence_per_author_counts_prolific_author_once(rng):
    labelled = draw_sample(rng, TRAINING_PREVALENCE, 3000)
    unlabelled = draw_sample(rng, TRAINING_PREVALENCE, 3000)
    indices = np.append(np.arange(3000), [unlabelled.probabilities[:, 0].argmax()] * 3000)
    with_repeats = Sample(*(array[indices] for array in unlabelled))
    assert estimate_prevalence(labelled, with_repeats)["share"][0] > 0.5
    np.testing.assert_allclose(
        estimate_prevalence(labelled, with_repeats, per_author=True)["share"],
        estimate_prevalence(labelled, unlabelled)["share"],
    )


def test_estimate_prevalence_removes_each_targets_prior(rng):
    labelled = concatenate_samples(
        draw_sample(rng, TRAINING_PREVALENCE, 3000, target="Tax"),
        draw_sample(rng, SHIFTED_PREVALENCE, 3000, prior=SHIFTED_PREVALENCE, target="War"),
    )
    unlabelled = draw_sample(rng, TRAINING_PREVALENCE, 4000, prior=SHIFTED_PREVALENCE, target="war")
    table = estimate_prevalence(labelled, unlabelled)
    np.testing.assert_allclose(table["share"], TRAINING_PREVALENCE, atol=0.04)
    assert make_quantifier(labelled, unlabelled).unmeasured_post_count == 0
    with_new_target = unlabelled._replace(targets=np.full(4000, "new"))
    assert make_quantifier(labelled, with_new_target).unmeasured_post_count == 4000


def test_estimate_prevalence_with_fallback_model_corrects_its_errors(rng):
    def add_bias(probabilities):
        return softmax(np.log(probabilities * [1, 1, 50]), 1)

    pattern = frozenset({MISSING_GRAPH})
    labelled = draw_sample(rng, TRAINING_PREVALENCE, 5000)
    unlabelled = draw_sample(rng, SHIFTED_PREVALENCE, 5000)
    calibration = fit_calibration(labelled, {pattern: add_bias(labelled.probabilities)})
    probabilities = calibration.calibrate_probabilities(pattern, add_bias(unlabelled.probabilities))
    predictions = Predictions(
        probabilities, labelled.gold, np.ones(5000, int), [NO_MISSING_INPUTS, pattern]
    )
    quantifier = Quantifier(calibration, make_posts(unlabelled), predictions, per_author=False)
    table = quantifier.estimate_prevalence(np.arange(5000), tuple(LABELS))
    np.testing.assert_allclose(table["share"], SHIFTED_PREVALENCE, atol=0.03)


def test_estimate_prevalence_of_class_without_labelled_rows_is_zero(rng):
    prior = [0.4, 0.6, 1e-9]
    labelled = draw_sample(rng, [0.4, 0.6, 0], 900, prior=prior)
    table = estimate_prevalence(labelled, draw_sample(rng, [0.7, 0.3, 0], 900, prior=prior))
    np.testing.assert_allclose(table["share"], [0.7, 0.3, 0], atol=0.06)


@pytest.mark.parametrize("expected", [0.03, 0.3])
def test_estimate_prevalence_pools_class_absent_from_one_target(rng, expected):
    samples = [
        draw_sample(rng, prevalence, 600, prior=np.add(prevalence, 0.01), target=target)
        for target, prevalence in {"tax": TRAINING_PREVALENCE, "war": [0.5, 0.5, 0]}.items()
    ]
    labelled = concatenate_samples(*samples)._replace(authors=np.arange(1200))
    prevalence = [0.5, 0.5 - expected, expected]
    unlabelled = draw_sample(rng, prevalence, 3000, prior=[0.51, 0.51, 0.01], target="war")
    row = estimate_prevalence(labelled, unlabelled).iloc[2]
    assert row["low"] <= expected <= row["high"] < expected + 0.3
    assert row["share"] == pytest.approx(expected, abs=0.04)


def test_estimate_prevalence_counts_class_with_few_rows_with_full_interval(rng):
    prior = [0.5, 0.5, 0.001]
    labelled = draw_sample(rng, [0.5, 0.5, 0], 900, prior=prior)
    labelled.gold[:3] = 2
    table = estimate_prevalence(labelled, draw_sample(rng, [0.8, 0.2, 0], 900, prior=prior))
    assert table["method"].tolist() == ["corrected", "corrected", "counted"]
    assert table.loc[2, ["share", "low", "high"]].tolist() == [0, 0, 1]
    np.testing.assert_allclose(table["share"], [0.8, 0.2, 0], atol=0.05)


def test_estimate_prevalence_without_measurable_classes_counts(rng):
    labelled = draw_sample(rng, TRAINING_PREVALENCE, 12)
    table = estimate_prevalence(labelled, draw_sample(rng, SHIFTED_PREVALENCE, 100))
    assert table["share"].equals(table["counted"])
    assert table["corrected"].isna().all()


@pytest.mark.slow
@pytest.mark.parametrize(("author_count", "posts_per_author"), [(30, 1), (2000, 1), (200, 8)])
def test_method_under_label_shift_is_rarely_classify_and_count(rng, author_count, posts_per_author):
    methods = [
        make_quantifier(
            draw_sample(rng, TRAINING_PREVALENCE, 400, posts_per_author),
            draw_sample(rng, rng.dirichlet([1, 1, 1]), author_count, posts_per_author),
        ).method
        for _ in range(30)
    ]
    assert methods.count("counted") <= 3


def test_estimate_prevalence_under_covariate_shift_counts(rng):
    labelled = draw_sample(rng, TRAINING_PREVALENCE, 1500)
    unlabelled = draw_sample(rng, SHIFTED_PREVALENCE, 1500)
    less_confident = softmax(0.5 * np.log(unlabelled.probabilities), 1)
    table = estimate_prevalence(labelled, unlabelled._replace(probabilities=less_confident))
    assert set(table["method"]) == {"counted"}
    assert table["share"].equals(table["counted"])
    assert (table["low"] < table[["counted", "corrected"]].min(axis=1)).all()
    assert (table["high"] > table[["counted", "corrected"]].max(axis=1)).all()
