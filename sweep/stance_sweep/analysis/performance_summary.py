"""The text that summarizes a model selection.

The terminal, the report and the dashboard all show it. It is below `reporting` because workflows
store it in the Optuna study's attributes and in saved models.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from stance_sweep.core.missing_inputs import MISSING_GRAPH, MISSING_OTHER_POSTS, sort_input_names
from stance_sweep.ensemble.selected_ensemble import Ensemble
from stance_sweep.ensemble.selection_result import SelectionResult
from stance_sweep.storage.study_record import StudyRecord

_TRIAL_ORIGIN = re.compile(r"trial \d+")
_POPULATIONS = {
    "author": "posts by new authors",
    "target": "posts about new targets",
    "group": "posts in new groups (such as threads)",
}
# Keyed by `SelectionResult.verdict`.
_BASELINE_COMPARISONS = {
    "better": "The selected ensemble is better than the baseline.",
    "no better": "The selected ensemble is not significantly better than the baseline.",
    "worse": "The trials are worse than the baseline, so the baseline is selected.",
}
_FALLBACK_CAVEATS = {
    MISSING_GRAPH: (
        "The estimate applies to authors whose edges are known, at fit or later at predict. "
        "Authors with no edges get a text-only fallback model, whose estimated test score is "
        "{score:.3f}."
    ),
    MISSING_OTHER_POSTS: (
        "The ensemble uses each author's other posts, so predict an author's posts together. For "
        "a single-post author, the estimated test score is {score:.3f}."
    ),
}
_PLUGIN_FALLBACK_CAVEAT = (
    "For posts that need the fallback model {name!r}, the estimated test score is {score:.3f}."
)
_REPORT_ESTIMATE = "Report the estimated test score, not the best trial's score."
_TRY_AUTO = "More trials seldom change that, but other inputs may: try stance-sweep auto."
_LABEL_MORE = "More trials seldom change that, but more labelled rows or an excluded input may."
_PROVISIONAL = (
    "The search is incomplete: finishing it may change the selected ensemble, its score and this "
    "comparison."
)


def format_interval(interval: Sequence[float], sign: str = "") -> str:
    """Format `interval` as "low to high". With `sign="+"`, both bounds show their sign."""
    return f"{interval[0]:{sign}.3f} to {interval[1]:{sign}.3f}"


def join_phrases(phrases: Iterable[str]) -> str:
    """Join the distinct `phrases` as "a, b and c"."""
    distinct = list(dict.fromkeys(phrases))
    if len(distinct) < 2:
        return "".join(distinct)
    return f"{', '.join(distinct[:-1])} and {distinct[-1]}"


def describe_ensemble(ensemble: Ensemble) -> str:
    """Describe `ensemble`, for example as "uniform average of trials 3 and 7, with stacking"."""
    members = sorted(ensemble.members, key=lambda member: -member.weight)
    origins = [member.origin for member in members]
    if len(members) == 1:
        description = origins[0]
    elif members[0].weight != members[-1].weight:
        weighted = (f"{member.origin} ({member.weight:.0%})" for member in members)
        description = f"weighted average of {join_phrases(weighted)}"
    elif all(map(_TRIAL_ORIGIN.fullmatch, origins)):
        numbers = sorted(int(origin.removeprefix("trial ")) for origin in origins)
        description = f"uniform average of trials {join_phrases(map(str, numbers))}"
    else:
        description = f"uniform average of {join_phrases(origins)}"
    steps = {"stacking": ensemble.stacking_weights, "class weights": ensemble.class_weights}
    if fitted_steps := join_phrases(name for name, weights in steps.items() if weights):
        description += f", with {fitted_steps}"
    return description


@dataclass(frozen=True)
class PerformanceSummary:
    """Sentences about `selection`, the model selection of the study that `record` describes."""

    selection: SelectionResult
    record: StudyRecord

    @property
    def ensemble_line(self) -> str:
        return f"Selected ensemble: {describe_ensemble(self.selection.pick.ensemble)}."

    @property
    def population(self) -> str:
        """The posts that the estimate generalizes to."""
        return _POPULATIONS.get(self.record.group_type or "", "new posts")

    @property
    def estimate_line(self) -> str:
        score = self.selection.expected
        return f"Estimated test {self.record.metric.title}: {score:.3f} on {self.population}."

    @property
    def interval_line(self) -> str:
        selection = self.selection
        interval = format_interval(selection.interval)
        if selection.rows is None:  # format 1 stored neither the row count nor the test set size
            return f"95% interval: {interval}."
        return (
            f"95% prediction interval: {interval}, for a test set of {selection.test_rows:,} "
            f"posts. The estimate is from {selection.rows:,} labelled posts, cross-validated"
            f"{self.record.grouping_suffix} and corrected for selection bias."
        )

    @property
    def caveat_lines(self) -> list[str]:
        """The conditions under which the estimate does not apply."""
        lines = [self.record.split_warning] if self.record.split_warning else []
        scores = self.selection.fallback_scores
        for name in sort_input_names(scores):
            template = _FALLBACK_CAVEATS.get(name, _PLUGIN_FALLBACK_CAVEAT)
            lines.append(template.format(name=name, score=scores[name]))
        return lines

    @property
    def unfinished_lines(self) -> list[str]:
        """One line for each unfinished task, to show wherever the score is shown."""
        return [f"Incomplete: {work.reason} {work.next_step}" for work in self.selection.unfinished]

    @property
    def baseline_lines(self) -> list[str]:
        selection = self.selection
        if selection.baseline is None:
            return []
        line = (
            f"On the same rows, the baseline ({selection.baseline_name}) scores "
            f"{selection.baseline:.3f}."
        )
        if selection.gain_interval and selection.verdict != "worse":
            interval = format_interval(selection.gain_interval, "+")
            line += f" The gain is {selection.gain:+.3f} (95% confidence interval {interval})."
        return [line]

    @property
    def conclusion_lines(self) -> list[str]:
        """The baseline comparison, then the recommended next step."""
        if (outcome := self.selection.verdict) is None:
            return []
        if not self.selection.complete:
            next_step = _PROVISIONAL
        elif outcome == "better":
            next_step = _REPORT_ESTIMATE
        elif self.record.space_name.startswith("extended"):
            next_step = _LABEL_MORE
        else:
            next_step = _TRY_AUTO
        return [_BASELINE_COMPARISONS[outcome], next_step]

    def format_lines(self) -> list[str]:
        """Return the complete summary for a terminal."""
        return [
            self.ensemble_line,
            "",
            *self._list_estimate_lines(),
            *self.baseline_lines,
            *self.selection.notes,
            "",
            *self.conclusion_lines,
        ]

    def to_study_attributes(self) -> dict[str, str]:
        """Return the Optuna user attributes that the dashboard shows. The keys are stored names."""
        return {
            "pick": self.ensemble_line,
            "expected": " ".join(self._list_estimate_lines()),
            "verdict": " ".join([*self.conclusion_lines[:1], *self.baseline_lines]),
        }

    def _list_estimate_lines(self) -> list[str]:
        return [self.estimate_line, self.interval_line, *self.caveat_lines, *self.unfinished_lines]
