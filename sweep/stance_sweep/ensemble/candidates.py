"""Choosing the trials to cross-validate: strong and diverse ones, within a budget.

The validation rows that chose a trial bias its score upward. Each half of the validation rows
therefore chooses its own candidates, and is later scored only with those of the other half.

Throughout, `predicted_labels` is [trials, validation rows], and `rows` and `halves` describe the
validation rows.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

import numpy as np

from stance_sweep.core.arrays import Array
from stance_sweep.core.records import Trial
from stance_sweep.ensemble.intervals import LabelledRows

MIN_SHORTLIST_SIZE = 12
MAX_SHORTLIST_SIZE = 200
MIN_CANDIDATES_PER_HALF = 2
MAX_CANDIDATES_PER_HALF = 24
# Many cheap members beat a few costly ones, so none may cost more of a half's budget than this.
MAX_BUDGET_FRACTION = 1 / 3
_MIN_GROUPS_FOR_HALVES = 4

type CostFunction = Callable[[Sequence[Trial]], float]


@dataclass(frozen=True)
class Candidate:
    """A trial to cross-validate, and the halves of the validation rows that did not choose it."""

    trial: Trial
    unbiased_halves: frozenset[int]


def assign_validation_halves(is_validation: Array, group_ids: Array, duplicate_ids: Array) -> Array:
    """Return 0 or 1 for each validation row, and -1 for the others.

    Each group goes to one half. With too few groups, only near duplicates are kept together.
    """
    cluster_ids = group_ids[is_validation]
    if len(np.unique(cluster_ids)) < _MIN_GROUPS_FOR_HALVES:
        cluster_ids = duplicate_ids[is_validation]
    _, cluster_indices, sizes = np.unique(cluster_ids, return_inverse=True, return_counts=True)
    size_ranks = np.argsort(np.argsort(-sizes, kind="stable"))
    halves = np.full(len(group_ids), -1)
    # The sequence 0, 1, 1, 0, ... balances the row counts.
    halves[is_validation] = ((size_ranks + 1) // 2 % 2)[cluster_indices]
    return halves


def select_top_candidates(ranked_trials: Sequence[Trial], k: int) -> list[Candidate]:
    """Return the first `k` of `ranked_trials`. They are unbiased only if no trial is left out."""
    unbiased_halves = frozenset({0, 1} if k >= len(ranked_trials) else ())
    return [Candidate(trial, unbiased_halves) for trial in ranked_trials[:k]]


@dataclass(frozen=True)
class CandidateQueue:
    """All trials, best first, for a cross-validation that a deadline may stop at any point.

    `rankings` has their order on all validation rows, on half 0 and on half 1.
    """

    rankings: tuple[list[Trial], ...]

    @classmethod
    def from_validation(
        cls, trials: Sequence[Trial], predicted_labels: Array, rows: LabelledRows, halves: Array
    ) -> CandidateQueue:
        all_scores = [np.array([trial.score for trial in trials])]
        for half in (0, 1):
            in_half = halves == half
            all_scores.append(rows[in_half].compute_scores(predicted_labels[:, in_half]))
        orders = (np.argsort(-scores, kind="stable") for scores in all_scores)
        return cls(tuple([trials[index] for index in order] for order in orders))

    @property
    def trials(self) -> list[Trial]:
        """The rankings, interleaved."""
        tiers = zip(*self.rankings, strict=True)
        return list({trial.number: trial for tier in tiers for trial in tier}.values())

    def get_candidates(self, attempted: Container[int]) -> list[Candidate]:
        """Return the trials whose numbers are in `attempted`, in number order.

        A trial is unbiased on one half if the other half ranks it within the depth that both
        halves' rankings reached. That holds for all trials once every one was attempted.
        """
        unbiased_halves: dict[int, set[int]] = defaultdict(set)
        for tier in zip(*self.rankings[1:], strict=True):
            if not all(trial.number in attempted for trial in tier):
                break
            for half, trial in enumerate(tier):
                unbiased_halves[trial.number].add(1 - half)
        return [
            Candidate(trial, frozenset(unbiased_halves[trial.number]))
            for trial in sorted(self.rankings[0], key=lambda trial: trial.number)
            if trial.number in attempted
        ]


def select_candidates_within_budget(
    trials: Sequence[Trial],
    predicted_labels: Array,
    rows: LabelledRows,
    halves: Array,
    estimate_cost: CostFunction,
    budget: float,
) -> list[Candidate]:
    """Let each half choose candidates for half of `budget`. The best trial is always included."""
    if len(trials) <= 2 * MAX_CANDIDATES_PER_HALF and estimate_cost(trials) <= budget:
        return select_top_candidates(trials, len(trials))
    best_index = max(range(len(trials)), key=lambda index: trials[index].score)
    unbiased_halves: dict[int, set[int]] = {best_index: set()}
    for half in (0, 1):
        in_half = halves == half
        half_labels = predicted_labels[:, in_half]
        shortlist = _build_shortlist(trials, rows[in_half].compute_scores(half_labels))
        selected = _select_diverse_trials(
            [trials[index] for index in shortlist],
            half_labels[shortlist],
            estimate_cost,
            budget / 2,
        )
        for rank in selected:
            unbiased_halves.setdefault(shortlist[rank], set()).add(1 - half)
    return [
        Candidate(trials[index], frozenset(unbiased_halves[index]))
        for index in sorted(unbiased_halves)
    ]


def _build_shortlist(trials: Sequence[Trial], scores: Array) -> list[int]:
    """Return the indices of the top third of `trials`, by their quantile within their stratum.

    A stratum is a model family at one fidelity, since low-fidelity `scores` are lower.
    """
    strata = [(trial.config["head"], trial.screened) for trial in trials]
    stratum_sizes = Counter(strata)
    ranks: Counter[tuple[str, bool]] = Counter()
    quantiles = {}
    for index in np.argsort(-scores, kind="stable").tolist():
        stratum = strata[index]
        quantiles[index] = ranks[stratum] / stratum_sizes[stratum]
        ranks[stratum] += 1
    size = np.clip(len(trials) // 3, MIN_SHORTLIST_SIZE, MAX_SHORTLIST_SIZE)
    return sorted(quantiles, key=quantiles.__getitem__)[:size]


def _select_diverse_trials(
    ranked_trials: Sequence[Trial],
    predicted_labels: Array,
    estimate_cost: CostFunction,
    budget: float,
) -> list[int]:
    """Return indices: alternately the best remaining trial, and the least like those selected.

    The top trials tend to predict the same labels, so an ensemble of them alone gains little.
    """
    selected: list[int] = []
    min_disagreements = np.full(len(ranked_trials), np.inf)
    while len(selected) < min(MAX_CANDIDATES_PER_HALF, len(ranked_trials)):
        selected_trials = [ranked_trials[index] for index in selected]
        total_cost = estimate_cost(selected_trials)
        marginal_costs = {
            index: estimate_cost([*selected_trials, trial]) - total_cost
            for index, trial in enumerate(ranked_trials)
            if index not in selected
        }
        max_cost = min(budget - total_cost, MAX_BUDGET_FRACTION * budget)
        affordable = [index for index, cost in marginal_costs.items() if cost <= max_cost]
        if not affordable:
            if len(selected) >= MIN_CANDIDATES_PER_HALF:
                break
            top_remaining = list(marginal_costs)[:MIN_SHORTLIST_SIZE]
            affordable = [min(top_remaining, key=marginal_costs.__getitem__)]
        if len(selected) % 2:
            selected.append(max(affordable, key=min_disagreements.__getitem__))
        else:
            selected.append(affordable[0])
        disagreements = (predicted_labels != predicted_labels[selected[-1]]).sum(1)
        min_disagreements = np.minimum(min_disagreements, disagreements)
    return selected
