from itertools import combinations

import numpy as np
import pytest

from builders import make_complete_trial, make_study_record
from stance_sweep.analysis.main_effects import (
    _compute_jackknife_shifts,
    compute_expected_maximum_curve,
    compute_main_effects,
)
from stance_sweep.reporting.main_effects import summarize_main_effects

HYPERPARAMETERS = ["graph", "similarity", "similarity_pca", "use_length", "dropout"]


def make_trials_with_effects(seed, trial_count=120):
    """Return trials in which `graph` adds 0.1 and `similarity` 0.05, for any `similarity_pca`."""
    rng = np.random.default_rng(seed)
    trials = []
    for number in range(trial_count):
        graph, similarity, length = rng.integers(2, size=3).tolist()
        params = {
            "graph": ["none", "netmf"][graph],
            "similarity": ["none", "pca"][similarity],
            "use_length": bool(length),
            "dropout": rng.random(),
        }
        if similarity:
            params["similarity_pca"] = int(rng.choice([50, 100, 150]))
        f_avg = 0.6 + 0.1 * graph + 0.05 * similarity + rng.normal(0, 0.04 - 0.03 * graph)
        trials.append(make_complete_trial(number, f_avg, params))
    return trials


def make_screened_trials(seed, group_count):
    """Return trials with no main effect. Screening costs 0.05 and adds noise to each group."""
    rng = np.random.default_rng(seed)
    group_noise = rng.normal(0, 0.02, group_count)
    trials = []
    for number in range(100):
        group = number % (group_count + 1)
        f_avg = rng.normal(0.7, 0.01)
        params = {"use_length": bool(rng.integers(2)), "head": "linear"}
        screening = {}
        if group < group_count:
            params |= {"head": "mlp", "clean": bool(group % 2), "max_tokens": group}
            f_avg += group_noise[group] - 0.05
            screening = {"screened_score": f_avg, "screening_group": -1 - group}
        trials.append(make_complete_trial(number, f_avg, params, **screening))
    return trials


def test_compute_main_effects_recovers_effects_within_error_rate():
    false_positive_count = 0
    for seed in range(100):
        effects, _ = compute_main_effects(make_trials_with_effects(seed), HYPERPARAMETERS)
        by_value = {(effect.setting, effect.value): effect for effect in effects}
        for key, expected in {("graph", "netmf"): 0.1, ("similarity", "pca"): 0.05}.items():
            effect = by_value.pop(key)
            assert effect.matters
            assert effect.change == pytest.approx(expected, abs=0.025)
        assert len(by_value) == 5
        false_positive_count += any(effect.matters for effect in by_value.values())
    assert false_positive_count <= 7


@pytest.mark.parametrize(
    ("group_count", "estimable"), [(1, {"use_length"}), (6, {"use_length", "clean"})]
)
def test_summarize_main_effects_is_not_confounded_by_screening(group_count, estimable):
    record = make_study_record(varying=["use_length", "head", "clean"])
    summaries = [
        summarize_main_effects(make_screened_trials(seed, group_count), record)
        for seed in range(100)
    ]
    assert {effect.setting for effect in summaries[0].effects} == estimable
    assert "head" in summaries[0].notes[-1]
    assert sum(any(effect.matters for effect in summary.effects) for summary in summaries) <= 7


def test_summarize_main_effects_with_tpe_warns():
    record = make_study_record(varying=HYPERPARAMETERS, sampler="tpe")
    assert "TPE" in " ".join(summarize_main_effects(make_trials_with_effects(0), record).notes)


@pytest.mark.parametrize("trial_count", [0, 1, 4])
def test_summarize_main_effects_with_too_few_trials_says_so(trial_count):
    trials = make_trials_with_effects(0, trial_count)
    summary = summarize_main_effects(trials, make_study_record(varying=HYPERPARAMETERS))
    assert "too few" in summary.notes[0]


@pytest.mark.parametrize(("best_score", "expected"), [(0.9, "Perhaps"), (0.501, "No")])
def test_summarize_main_effects_advises_more_trials_only_while_maximum_rises(best_score, expected):
    scores = [best_score] + [0.5] * 39
    trials = [make_complete_trial(number, score, {}) for number, score in enumerate(scores)]
    assert summarize_main_effects(trials, make_study_record()).more_trials.startswith(expected)


def test_expected_maximum_curve_matches_enumeration_of_subsets():
    scores = np.random.default_rng(0).random(7)
    curve = compute_expected_maximum_curve(scores)
    assert [point["trials"] for point in curve] == list(range(1, 8))
    for point in curve:
        subsets = combinations(scores, point["trials"])
        assert point["score"] == pytest.approx(np.mean([max(subset) for subset in subsets]))


def test_jackknife_shifts_match_refitting_without_each_cluster():
    rng = np.random.default_rng(0)
    cluster_ids = rng.permutation(np.repeat(np.arange(7), [1, 1, 2, 3, 3, 12, 18]))
    scores = rng.normal(size=40)
    basis = np.linalg.qr(rng.normal(size=(40, 5))).Q
    coefficients = basis.T @ scores
    masks = [cluster_ids != cluster for cluster in range(7)]
    refitted = [np.linalg.lstsq(basis[mask], scores[mask])[0] for mask in masks]
    shifts = _compute_jackknife_shifts(basis, scores - basis @ coefficients, cluster_ids)
    np.testing.assert_allclose(shifts, coefficients - refitted)
