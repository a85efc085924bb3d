"""A study's progress, and warnings about its state."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from stance_sweep.analysis.leaderboard import Leaderboard

_TRIAL_STATES = ("COMPLETE", "FAIL", "RUNNING", "WAITING")


@dataclass(frozen=True)
class StudyStatus:
    """The progress of a study.

    Attributes:
        study: The study's name.
        data: The corpus's title.
        metric: The metric's name.
        target: The number of trials that the last run requested.
        counts: The number of trials in each state.
        screened: The number of trials that have only a low-fidelity score.
        best: The best trial, as an entry of `top --json`.
        seconds_left: The estimated running time of the remaining trials.
        failures: The failure messages, by trial number.
        tracebacks: The failures' tracebacks, by trial number.
        warnings: Whether the sweep is unfinished, or model selection is missing or stale.
    """

    study: str
    data: str
    metric: str
    target: int
    counts: dict[str, int]
    screened: int
    best: dict[str, Any] | None
    seconds_left: float | None
    failures: dict[int, str | None]
    tracebacks: dict[int, str]
    warnings: list[str]


def get_study_status(leaderboard: Leaderboard) -> StudyStatus:
    trials = leaderboard.trials
    ranked_trials = leaderboard.ranked_trials
    run = leaderboard.run
    state_counts = Counter(trial.state for trial in trials)
    seconds_left = None
    if ranked_trials:
        remaining_count = max(run.trial_count - state_counts["COMPLETE"] - state_counts["FAIL"], 0)
        seconds_per_trial = sum(trial.seconds for trial in trials) / len(ranked_trials)
        seconds_left = seconds_per_trial * remaining_count / run.worker_count
    return StudyStatus(
        study=leaderboard.study_name,
        data=leaderboard.record.data_title,
        metric=leaderboard.record.metric_name,
        target=run.trial_count,
        counts={state: state_counts[state] for state in _TRIAL_STATES},
        screened=sum(trial.screened for trial in trials),
        best=ranked_trials[0].to_dict() if ranked_trials else None,
        seconds_left=seconds_left,
        failures={trial.number: trial.failure for trial in trials if trial.state == "FAIL"},
        tracebacks={trial.number: trial.traceback for trial in trials if trial.traceback},
        warnings=list_study_warnings(leaderboard),
    )


def list_study_warnings(leaderboard: Leaderboard) -> list[str]:
    """Warn if the sweep is unfinished, and if its model selection is missing or stale."""
    warnings = []
    finished_count = sum(trial.is_finished for trial in leaderboard.trials)
    if finished_count < leaderboard.run.trial_count:
        warnings.append(
            f"The sweep is unfinished: {finished_count:,} of {leaderboard.run.trial_count:,} "
            "trials have run. Repeat its command to resume."
        )
    complete_count = len(leaderboard.ranked_trials)
    if leaderboard.selection is None:
        warnings.append(
            "There is no selected ensemble yet, and no score to report: run stance-sweep confirm."
        )
    elif (newer_count := complete_count - leaderboard.selection.trials_seen) > 0:
        warnings.append(
            f"The selected ensemble is stale: it was selected before the last {newer_count:,} of "
            f"{complete_count:,} trials finished. Run stance-sweep confirm."
        )
    return warnings
