"""Main effects and ablations, with their caveats and as tables."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from stance_sweep.analysis.main_effects import (
    FAMILY_WISE_ERROR_RATE,
    MainEffect,
    compute_expected_maximum_curve,
    compute_main_effects,
    get_comparable_score,
)
from stance_sweep.analysis.performance_summary import format_interval
from stance_sweep.core.records import Trial
from stance_sweep.reporting.tables import ResultTable, format_value
from stance_sweep.storage.study_record import StudyRecord

if TYPE_CHECKING:
    from stance_sweep.analysis.ablation import Ablation

_MIN_TRIALS_FOR_ADVICE = 10
# A smaller rise in the best score, from doubling the trials, is within the sampling variance.
_IMPROVEMENT_THRESHOLD = 0.01


@dataclass(frozen=True)
class MainEffects:
    """The main effects of a study's hyperparameters.

    Attributes:
        effects: The effects, largest first.
        expected_best: The expected maximum validation `score` after each number of `trials`.
        more_trials: Whether more trials are likely to help, in words.
        error_rate: The maximum probability that any effect is falsely marked significant.
        notes: Caveats.
    """

    effects: list[MainEffect]
    expected_best: list[dict[str, float]]
    more_trials: str
    error_rate: float
    notes: list[str]


def summarize_main_effects(trials: Sequence[Trial], record: StudyRecord) -> MainEffects:
    """Estimate the main effects from the complete `trials` of the study that `record` describes."""
    trials = [trial for trial in trials if trial.scores]
    effects, omitted = compute_main_effects(trials, record.varying)
    curve = compute_expected_maximum_curve(np.array(list(map(get_comparable_score, trials))))
    if effects:
        notes = _list_caveats(trials, record, omitted)
    else:
        notes = ["There are too few independent trials to compare hyperparameters."]
    return MainEffects(effects, curve, _advise_on_more_trials(curve), FAMILY_WISE_ERROR_RATE, notes)


def build_main_effects_table(summary: MainEffects, record: StudyRecord) -> ResultTable:
    rows = [
        [
            effect.setting,
            f"{format_value(effect.baseline)} -> {format_value(effect.value)}",
            f"{effect.change:+.3f}",
            format_interval(effect.interval, "+"),
            "yes" if effect.matters else "",
        ]
        for effect in summary.effects
    ]
    notes = list(summary.notes)
    if rows:
        notes.insert(0, f"The probability of any false yes is at most {summary.error_rate:.0%}.")
    header = ["hyperparameter", "from -> to", record.metric.title, "interval", "significant"]
    title = f"Main effects of the hyperparameters on {record.data_title}"
    return ResultTable(title, header, rows, notes)


def build_ablation_table(
    trial_number: int, ablations: Sequence[Ablation], record: StudyRecord
) -> ResultTable:
    rows = [
        [
            ablation.without,
            f"{ablation.score:.3f}",
            f"{ablation.worth:+.3f}",
            format_interval(ablation.interval, "+"),
        ]
        for ablation in ablations
    ]
    header = ["input", f"{record.metric.title} without it", "ablation delta", "95% interval"]
    note = "It has only one input."
    if rows:
        note = (
            "The delta is the trial's score minus the score without the input. Each variant "
            "trains for its own best number of epochs."
        )
    title = f"Ablations of trial {trial_number}, cross-validated{record.grouping_suffix}"
    return ResultTable(title, header, rows, [note])


def _list_caveats(trials: Sequence[Trial], record: StudyRecord, omitted: list[str]) -> list[str]:
    notes = ["These are effects on this validation split, averaged over the other hyperparameters."]
    if record.sampler == "tpe":
        notes.append("TPE favoured some values, so these comparisons are not randomised.")
    if any(trial.screened_score is not None for trial in trials):
        notes.append(
            "They use low-fidelity (screened) scores, with errors clustered by shared encoder. "
            "Each text branch was trained once, so the effect of an encoder or embedding includes "
            "the variance of that one run."
        )
    if omitted:
        notes.append(f"Omitted, with too few comparable trials: {', '.join(omitted)}.")
    return notes


def _advise_on_more_trials(curve: list[dict[str, float]]) -> str:
    """Say whether more trials would help, from the rise of `curve` over its second half."""
    if not curve or curve[-1]["trials"] < _MIN_TRIALS_FOR_ADVICE:
        return "Probably: there are too few yet to cover the search space."
    last = curve[-1]
    middle = min(curve, key=lambda point: abs(point["trials"] - last["trials"] / 2))
    improvement = last["score"] - middle["score"]
    reason = (
        f"going from {middle['trials']:,} to {last['trials']:,} trials raised the best validation "
        f"score by {improvement:.3f}, part of which is sampling variance."
    )
    if improvement >= _IMPROVEMENT_THRESHOLD:
        return f"Perhaps: {reason} Try twice as many."
    return f"No: {reason} Other inputs or more labelled rows would help more."
