"""The selected ensemble, its nested estimate of the test score, and the baseline comparison.

Each row is predicted by an ensemble that was selected without its fold, from candidates that the
row did not help to choose. The score, the gain, the confusion matrix and the errors all come from
those predictions. If a dev file ranks the trials and its labels are distributed differently from
the training file's, only the dev rows are scored.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from stance_sweep.core.arrays import Array
from stance_sweep.core.missing_inputs import (
    MISSING_OTHER_POSTS,
    NO_MISSING_INPUTS,
    MissingInputMasks,
    MissingInputs,
    list_input_names,
    list_patterns,
    stack_masks,
    to_flags,
)
from stance_sweep.core.records import Trial
from stance_sweep.data.reference import select_reference_rows
from stance_sweep.ensemble.intervals import LabelledRows
from stance_sweep.ensemble.out_of_fold import OutOfFoldModel, stack_predicted_labels
from stance_sweep.ensemble.out_of_fold_predictions import OutOfFoldPredictions
from stance_sweep.ensemble.selected_ensemble import Ensemble, SelectedEnsemble
from stance_sweep.ensemble.selection_result import CrossValidatedTrial, SelectionResult
from stance_sweep.ensemble.selector import EnsembleSelector

MAX_REPORTED_ERRORS = 10
_MAX_ERROR_TEXT_LENGTH = 400
# The prediction interval is for a test set of this size relative to the labelled rows (80/20).
TEST_FRACTION = 0.25


@dataclass(frozen=True, eq=False)
class CandidateModel:
    """A cross-validated model: a trial, a baseline or a fallback model.

    Attributes:
        required_inputs: It may not predict a post that is missing one of these.
        unbiased_halves: The halves of the validation rows that had no part in choosing it.
        is_fallback: Whether it may only predict posts that are missing an input.
    """

    model: OutOfFoldModel
    required_inputs: MissingInputs
    unbiased_halves: frozenset[int] = frozenset({0, 1})
    trial: Trial | None = None
    is_fallback: bool = False


@dataclass(frozen=True, eq=False)
class SelectionInputs:
    """The `candidates`, of which the first is the baseline, and data on each labelled row.

    Attributes:
        halves: 0 or 1 for a validation row, and -1 for any other.
        is_ranking_row: Marks the rows on which the trials are ranked.
    """

    candidates: Sequence[CandidateModel]
    rows: LabelledRows
    missing_inputs: MissingInputMasks
    halves: Array
    is_ranking_row: Array
    texts: Sequence[str]


def select_ensemble(
    inputs: SelectionInputs,
    trials_seen: int,
    save_predictions: Callable[[OutOfFoldPredictions, SelectionResult], None] = lambda *_: None,
) -> SelectionResult:
    """Select an ensemble for each missing-input pattern, and estimate its test score.

    Args:
        inputs: The cross-validated models and the labelled rows.
        trials_seen: The number of complete trials in the study.
        save_predictions: Receives the predictions that the result was computed from.
    """
    plan = _plan_evaluation(inputs)
    notes = list(plan.notes)
    router = _FallbackRouter(inputs, plan.is_unbiased)
    is_scored = plan.is_scored
    rows = inputs.rows[is_scored]
    metric = rows.metric

    # The baseline also gets stacking and class weights, or their effect would count as a gain.
    baseline_scores = router.predict_nested_scores(prefer_baseline=True)
    baseline_labels = baseline_scores[is_scored].argmax(1)
    scores = router.predict_nested_scores(prefer_baseline=False)
    [gain], [gain_interval] = rows.compute_gains(scores[is_scored].argmax(1), baseline_labels)
    comparison = _classify_gain(gain_interval)
    prefer_baseline = comparison == "worse"
    if prefer_baseline:
        notes.append(f"The ensemble of trials scored {-gain:.3f} less than the baseline.")
        scores = baseline_scores
        gain = 0.0
        gain_interval = np.zeros(2)
    if not plan.is_predicted.all():
        notes.append(
            f"The {(~plan.is_predicted).sum():,} validation rows that chose the candidates are "
            "left out of these figures, since they would bias them upward. The trials' scores "
            "include them."
        )

    selected = router.select_ensembles(prefer_baseline)
    fallback_scores = {}
    for name in router.input_names:
        scores_without_input = router.predict_nested_scores(prefer_baseline, frozenset({name}))
        fallback_scores[name] = metric(rows.gold, scores_without_input[is_scored].argmax(1))
    predicted_labels = scores[is_scored].argmax(1)
    test_row_count = TEST_FRACTION * len(is_scored)
    [interval] = rows.compute_intervals(predicted_labels[None], test_row_count / is_scored.sum())
    texts = np.array(inputs.texts, object)[is_scored]
    result = SelectionResult(
        expected=metric(rows.gold, predicted_labels),
        interval=interval.tolist(),
        scores=metric.compute_scores(rows.gold, predicted_labels),
        pick=selected,
        ranking=_rank_trials(inputs, selected.ensemble),
        trials_seen=trials_seen,
        confusion=metric.compute_confusion_matrix(rows.gold, predicted_labels).tolist(),
        mistakes=_list_confident_errors(scores[is_scored], rows, texts),
        baseline_name=inputs.candidates[0].model.member.origin,
        baseline=metric(rows.gold, baseline_labels),
        gain=float(gain),
        gain_interval=gain_interval.tolist(),
        verdict=comparison,
        fallback_scores=fallback_scores,
        rows=len(predicted_labels),
        test_rows=round(test_row_count),
        ranked_by_dev=not inputs.is_ranking_row.all(),
        notes=notes,
    )

    # Unscored training rows are saved too: they are searched for suspected label errors.
    row_indices = np.flatnonzero(plan.is_predicted)
    predictions = OutOfFoldPredictions(
        row_indices,
        scores[row_indices],
        baseline_scores[row_indices],
        router.select_ensembles(prefer_baseline=True),
    )
    save_predictions(predictions, result)
    return result


@dataclass(frozen=True, eq=False)
class _EvaluationPlan:
    """Which rows the estimate uses.

    Attributes:
        is_unbiased: [candidates, rows]. Marks the rows that had no part in choosing a candidate.
        is_predicted: Marks the rows that are unbiased for at least one trial.
        is_scored: Marks the predicted rows that represent the test data.
        notes: Explanations for the user.
    """

    is_unbiased: Array
    is_predicted: Array
    is_scored: Array
    notes: list[str]


def _plan_evaluation(inputs: SelectionInputs) -> _EvaluationPlan:
    candidates = inputs.candidates
    is_unbiased = np.array(
        [np.isin(inputs.halves, [-1, *candidate.unbiased_halves]) for candidate in candidates]
    )
    is_trial = np.array([candidate.trial is not None for candidate in candidates])
    is_predicted = is_unbiased[is_trial].any(0) | ~is_trial.any()
    mean_probabilities = np.mean([candidate.model.probabilities for candidate in candidates], 0)
    is_reference = select_reference_rows(
        inputs.is_ranking_row, inputs.rows.group_ids, inputs.rows.gold, mean_probabilities
    )
    notes = []
    if not is_reference.all():
        notes.append(
            f"These figures are from the dev file's rows alone. The {(~is_reference).sum():,} "
            "training rows differ from them in class frequencies or in how well their labels can "
            "be predicted, so pooling the two would misstate the score."
        )
        if not is_predicted[is_reference].any():
            is_unbiased[:] = True
            is_predicted[:] = True
            notes.append(
                "The dev rows also chose the candidates, which biases these figures upward. For "
                "unbiased ones, run stance-sweep confirm without -k."
            )
    return _EvaluationPlan(is_unbiased, is_predicted, is_predicted & is_reference, notes)


class _FallbackRouter:
    """Restricts ensemble selection to the candidates that suit each missing-input pattern.

    With `prefer_baseline`, the baseline is the only candidate wherever it is eligible.
    """

    def __init__(self, inputs: SelectionInputs, is_unbiased: Array) -> None:
        required = [candidate.required_inputs for candidate in inputs.candidates]
        self.input_names = list_input_names(required)
        self._patterns = list_patterns(required)
        self._is_unbiased = is_unbiased
        self._is_required = np.array([self._to_flags(pattern) for pattern in required])
        self._is_fallback = np.array([candidate.is_fallback for candidate in inputs.candidates])
        self._is_missing = stack_masks(inputs.missing_inputs, self.input_names, len(inputs.halves))
        self._selector = EnsembleSelector(
            [candidate.model for candidate in inputs.candidates],
            inputs.rows,
            reads_other_posts=np.array([MISSING_OTHER_POSTS in pattern for pattern in required]),
        )

    def select_ensembles(self, prefer_baseline: bool) -> SelectedEnsemble:
        """Return an ensemble for each pattern, fitted on all folds."""
        ensembles = {}
        for pattern in self._patterns:
            is_eligible = self._find_eligible_candidates(
                self._to_flags(pattern)[None], prefer_baseline
            )
            ensembles[pattern] = self._selector.select_ensemble(is_eligible[:, 0])
        return SelectedEnsemble(ensembles)

    def predict_nested_scores(
        self, prefer_baseline: bool, withheld_inputs: MissingInputs = NO_MISSING_INPUTS
    ) -> Array:
        """Return nested decision scores, as if every row were also missing `withheld_inputs`."""
        is_missing = self._is_missing | self._to_flags(withheld_inputs)
        is_eligible = self._find_eligible_candidates(is_missing, prefer_baseline)
        return self._selector.predict_nested_scores(self._is_unbiased & is_eligible)

    def _find_eligible_candidates(self, is_missing: Array, prefer_baseline: bool) -> Array:
        """Return [candidates, rows]: which may predict each row of `is_missing` [rows, inputs]."""
        has_required_inputs = ~(self._is_required @ is_missing.T)
        is_eligible = has_required_inputs & (~self._is_fallback[:, None] | is_missing.any(1))
        if prefer_baseline:
            is_eligible[1:] &= ~is_eligible[0]
        return is_eligible

    def _to_flags(self, pattern: MissingInputs) -> Array:
        return np.array(to_flags(pattern, self.input_names), bool)


def _classify_gain(gain_interval: Array) -> str:
    """Return the stored baseline comparison for `gain_interval`."""
    low, high = gain_interval
    if low > 0:
        return "better"
    return "worse" if high < 0 else "no better"


def _rank_trials(inputs: SelectionInputs, ensemble: Ensemble) -> list[CrossValidatedTrial]:
    """Return the candidates that are trials, best first on the ranking rows."""
    trials = [candidate.trial for candidate in inputs.candidates if candidate.trial]
    models = [candidate.model for candidate in inputs.candidates if candidate.trial]
    if not trials:
        return []
    rows = inputs.rows[inputs.is_ranking_row]
    predicted_labels = stack_predicted_labels(models)[:, inputs.is_ranking_row]
    scores = rows.compute_scores(predicted_labels)
    intervals = rows.compute_intervals(predicted_labels)
    best_index = scores.argmax()
    # The best trial is chosen on the same rows, so correct for all pairwise comparisons.
    pair_count = max(len(trials) * (len(trials) - 1) // 2, 1)
    _, deficits = rows.compute_gains(predicted_labels[best_index], predicted_labels, pair_count)
    weights = {member.origin: member.weight for member in ensemble.members}
    unseeded = [{**trial.config.params, "seed": 0} for trial in trials]
    ranking = [
        CrossValidatedTrial(
            number=trial.number,
            score=float(scores[index]),
            interval=intervals[index].tolist(),
            validation_score=trial.score,
            tied=bool(deficits[index, 0] <= 0) or unseeded[index] == unseeded[best_index],
            weight=weights.get(model.member.origin, 0.0),
            epochs=model.member.epochs or 1,
        )
        for index, (trial, model) in enumerate(zip(trials, models, strict=True))
    ]
    return sorted(ranking, key=lambda entry: (-entry.score, entry.number))


def _list_confident_errors(scores: Array, rows: LabelledRows, texts: Array) -> list[dict[str, Any]]:
    """Return the misclassified rows with the highest `scores`, one for each distinct text."""
    predicted_labels = scores.argmax(1)
    confidences = scores.max(1)
    class_names = rows.metric.classes.names
    order = np.argsort(-confidences)
    error_indices = order[predicted_labels[order] != rows.gold[order]]
    errors_by_text = {
        texts[index]: {
            "text": texts[index][:_MAX_ERROR_TEXT_LENGTH],
            "gold": class_names[rows.gold[index]],
            "guess": class_names[predicted_labels[index]],
            "probability": float(confidences[index]),
        }
        for index in error_indices[: 3 * MAX_REPORTED_ERRORS]
    }
    return list(errors_by_text.values())[:MAX_REPORTED_ERRORS]
