from dataclasses import replace

import numpy as np
import pytest

from builders import make_complete_trial
from stance_sweep.analysis.ablation import compute_ablations
from stance_sweep.core.authorship import Authorship
from stance_sweep.core.classes import STANCES
from stance_sweep.core.metrics import Metric, compute_class_f1
from stance_sweep.core.missing_inputs import MISSING_GRAPH, MISSING_OTHER_POSTS, NO_MISSING_INPUTS
from stance_sweep.core.records import TrialConfig
from stance_sweep.ensemble.candidates import select_candidates_within_budget
from stance_sweep.ensemble.intervals import LabelledRows
from stance_sweep.ensemble.nested_estimate import CandidateModel, SelectionInputs, select_ensemble
from stance_sweep.ensemble.out_of_fold import OutOfFoldModel, filter_candidates
from stance_sweep.ensemble.selected_ensemble import Member
from stance_sweep.ensemble.selection_result import SelectionResult

ROW_COUNT = 600
INDICES = np.arange(ROW_COUNT)
GOLD = INDICES % 3
FOLDS = INDICES // 120
ROWS = LabelledRows(
    GOLD, INDICES, FOLDS, Authorship(INDICES, np.ones(ROW_COUNT)), Metric.from_classes(STANCES)
)
HALVES = np.where(FOLDS == 0, INDICES % 2, -1)


def make_probabilities(*margins, seed=0):
    """Return [models, rows, classes]. Each model adds its margin to the gold class's logit."""
    noise = np.random.default_rng(seed).standard_normal((len(margins), ROW_COUNT, 3))
    odds = np.exp(noise + np.array(margins)[:, None, None] * np.eye(3)[GOLD])
    return (odds / odds.sum(2, keepdims=True)).astype(np.float32)


def make_models(probabilities):
    return [
        OutOfFoldModel(Member(TrialConfig({"hidden": index}), 1, origin=f"trial {index}"), values)
        for index, values in enumerate(probabilities)
    ]


def run_selection(probabilities, unbiased_halves=None, required=(), fallbacks=(), **overrides):
    """Select among models with `probabilities`, of which the last is the baseline."""
    *trial_models, baseline = make_models(probabilities)
    candidates = [CandidateModel(baseline, frozenset(required))]
    for model in make_models(fallbacks):
        candidates.append(CandidateModel(model, NO_MISSING_INPUTS, is_fallback=True))
    for index, model in enumerate(trial_models):
        halves = frozenset(unbiased_halves[index] if unbiased_halves else {0, 1})
        trial = make_complete_trial(index, 0, model.member.config.params)
        candidates.append(CandidateModel(model, frozenset(required), halves, trial))
    inputs = SelectionInputs(
        candidates, ROWS, {}, HALVES, np.ones(ROW_COUNT, bool), texts=[*map(str, GOLD)]
    )
    return select_ensemble(replace(inputs, **overrides), len(trial_models))


@pytest.mark.slow
def test_select_ensemble_with_random_models_estimates_chance_level():
    results = [run_selection(make_probabilities(*[0] * 30, seed=seed)) for seed in range(6)]
    assert np.mean([result.ranking[0].score for result in results]) > 0.37
    accuracies = [result.scores["accuracy"] for result in results]
    assert np.mean(accuracies) == pytest.approx(1 / 3, abs=0.02)
    assert abs(np.mean([result.gain for result in results])) < 0.02
    assert all(result.verdict != "better" for result in results)


@pytest.mark.slow
def test_select_ensemble_never_scores_candidate_on_rows_that_chose_it():
    probabilities = make_probabilities(0, 0, 0)
    for half in (0, 1):
        probabilities[half, half == HALVES] = np.eye(3)[GOLD[half == HALVES]]
    result = run_selection(probabilities, unbiased_halves=[{1}, {0}])
    assert result.rows == ROW_COUNT
    assert result.scores["accuracy"] == pytest.approx(1 / 3, abs=0.05)
    result = run_selection(probabilities, unbiased_halves=[set(), set()])
    assert result.rows == 480 and "left out" in result.notes[-1]


def test_select_ensemble_computes_all_figures_from_same_predictions():
    result = run_selection(make_probabilities(1.5, 1.5, 1.5, -1, 1))
    counts = np.array(result.confusion)
    class_f1 = compute_class_f1(np.stack([counts.diagonal(), counts.sum(1), counts.sum(0)]))
    assert result.expected == pytest.approx(class_f1[:2].mean())
    assert result.gain == pytest.approx(result.expected - result.baseline)
    assert result.verdict == "better" and result.expected > result.ranking[0].score + 0.05
    assert [trial.weight > 0 for trial in result.ranking] == [True, True, True, False]
    assert [trial.tied for trial in result.ranking] == [True, True, True, False]


def test_select_ensemble_selects_baseline_if_it_is_best():
    result = run_selection(make_probabilities(0, 0, 9))
    assert [member.origin for member in result.pick.ensemble.members] == ["trial 2"]
    assert result.expected == result.baseline == 1


@pytest.mark.slow
def test_select_ensemble_ties_trials_that_differ_by_seed_variance():
    """Each fold's seed shifts its model's accuracy, which a bootstrap of rows does not capture."""
    rejection_count = 0
    for seed in range(20):
        level_indices = np.random.default_rng(seed).choice(3, (4, 5))
        levels = make_probabilities(0.6, 1.2, 1.8, seed=seed)
        probabilities = [levels[by_fold[FOLDS], INDICES] for by_fold in level_indices]
        rejection_count += not all(trial.tied for trial in run_selection(probabilities).ranking)
    assert rejection_count <= 4


@pytest.mark.parametrize("name", [MISSING_GRAPH, "no_party"])
@pytest.mark.slow
def test_select_ensemble_with_missing_input_adds_fallback_and_its_estimate(name):
    result = run_selection(
        make_probabilities(9, 9),
        required=[name],
        fallbacks=make_probabilities(0),
        missing_inputs={name: INDICES % 2 == 1},
    )
    assert 0.3 < result.fallback_scores[name] < 0.45  # never predicting the third class gives 0.4
    assert 0.6 < result.expected < 0.75
    assert list(result.pick.by_missing_inputs) == [NO_MISSING_INPUTS, {name}]
    assert SelectionResult.from_dict(result.to_dict()) == result


@pytest.mark.parametrize(
    ("authors", "is_informative"), [(GOLD + 3 * (INDICES // 30), True), (INDICES, False)]
)
@pytest.mark.slow
def test_stacking_gains_from_other_posts_only_if_informative(authors, is_informative):
    result = run_selection(
        make_probabilities(1, 1),
        required=[MISSING_OTHER_POSTS],
        fallbacks=make_probabilities(1, seed=1),
        rows=replace(ROWS, authors=Authorship(authors, np.ones(ROW_COUNT))),
    )
    assert (result.expected > 0.85) == is_informative
    assert not result.pick.by_missing_inputs[frozenset({MISSING_OTHER_POSTS})].pools_authors


@pytest.mark.slow
def test_select_ensemble_keeps_class_weights_only_if_metric_improves():
    assert run_selection(make_probabilities(3, 3)).pick.ensemble.class_weights is None
    rng = np.random.default_rng(0)
    prior = [0.06, 0.06, 0.88]
    gold = rng.choice(3, ROW_COUNT, p=prior)
    odds = np.exp(rng.standard_normal((ROW_COUNT, 3)) + np.eye(3)[gold]) * prior
    result = run_selection([odds / odds.sum(1, keepdims=True)] * 2, rows=replace(ROWS, gold=gold))
    assert result.pick.ensemble.class_weights[2] < 0.5 and result.gain == 0
    assert result.expected > ROWS.metric(gold, odds.argmax(1)) + 0.05


@pytest.mark.slow
def test_select_ensemble_with_dev_rows_ranks_on_them():
    probabilities = make_probabilities(1, 0, 0)
    is_dev = INDICES % 10 == 0
    probabilities[1, is_dev] = np.eye(3)[GOLD[is_dev]]
    assert run_selection(probabilities).ranking[0].number == 0
    assert run_selection(probabilities, is_ranking_row=is_dev).ranking[0].number == 1


def test_compute_intervals_with_few_groups_is_wider():
    group_ids = INDICES % 30
    predicted_labels = make_probabilities(1)[:, group_ids].argmax(2)
    [row_width] = np.diff(ROWS.compute_intervals(predicted_labels))
    [group_width] = np.diff(replace(ROWS, group_ids=group_ids).compute_intervals(predicted_labels))
    assert group_width > 3 * row_width


@pytest.mark.slow
def test_compute_intervals_with_test_fraction_has_nominal_coverage():
    covered_count = 0
    is_test = INDICES < ROW_COUNT // 4
    for seed in range(200):
        validation_labels, test_labels = make_probabilities(1, 1, seed=seed).argmax(2)
        [(low, high)] = ROWS.compute_intervals(validation_labels[None], test_fraction=0.25)
        covered_count += low <= ROWS.metric(GOLD[is_test], test_labels[is_test]) <= high
    assert 182 <= covered_count <= 198


def test_from_folds_selects_each_epoch_on_other_folds():
    by_epoch = make_probabilities(*[0] * 40)
    by_fold = {fold: by_epoch[:, fold == FOLDS] for fold in range(5)}
    model = OutOfFoldModel.from_folds(Member(TrialConfig({}), 40), by_fold, ROWS)
    scores = ROWS.compute_scores(by_epoch.argmax(2))
    assert model.member.epochs == scores.argmax() + 1
    assert ROWS.metric(GOLD, model.probabilities.argmax(1)) < scores.max() - 0.01


def test_filter_candidates_eliminates_only_significantly_worse_models():
    is_kept = filter_candidates(make_models(make_probabilities(2, 1.9, 0.3)), ROWS, [1, 2])
    assert is_kept.tolist() == [True, True, False]


def test_select_candidates_within_budget_takes_best_cheap_and_diverse_trials():
    strong_labels, weak_labels = make_probabilities(2, 1.5).argmax(2)
    predicted_labels = np.stack([strong_labels] * 10 + [weak_labels] * 2)
    trials = [make_complete_trial(index, 1 - index / 100, {"head": "any"}) for index in range(12)]

    def estimate_cost(selected):
        return sum(100 if trial.number < 2 else 1 for trial in selected)

    candidates = select_candidates_within_budget(
        trials, predicted_labels, ROWS, INDICES % 2, estimate_cost, budget=6
    )
    halves = {candidate.trial.number: candidate.unbiased_halves for candidate in candidates}
    assert halves == {0: set(), 2: {0, 1}, 3: {0, 1}, 10: {0, 1}}


def test_compute_ablations_uses_paired_intervals():
    full, ablated = make_probabilities(2, 0.5)
    unchanged, worse = compute_ablations(make_models([full, full, ablated]), ROWS)
    assert (unchanged.worth, unchanged.interval) == (0, [0, 0])
    assert 0 < worse.interval[0] < worse.worth < worse.interval[1]
    assert worse.score == worse.f_avg == ROWS.metric(GOLD, ablated.argmax(1))
