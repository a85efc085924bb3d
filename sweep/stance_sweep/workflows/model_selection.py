"""Cross-validate a study's top trials, select an ensemble, and estimate its test score."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from itertools import compress
from typing import NamedTuple

import numpy as np

from stance_sweep.analysis.performance_summary import PerformanceSummary
from stance_sweep.core.arrays import Array
from stance_sweep.core.errors import UserError
from stance_sweep.core.missing_inputs import MissingInputs, list_patterns
from stance_sweep.core.records import Trial
from stance_sweep.data.corpus import Corpus
from stance_sweep.ensemble.candidates import (
    Candidate,
    CandidateQueue,
    assign_validation_halves,
    select_candidates_within_budget,
    select_top_candidates,
)
from stance_sweep.ensemble.intervals import LabelledRows
from stance_sweep.ensemble.nested_estimate import CandidateModel, SelectionInputs, select_ensemble
from stance_sweep.ensemble.out_of_fold import filter_candidates, stack_predicted_labels
from stance_sweep.ensemble.selected_ensemble import Member
from stance_sweep.ensemble.selection_result import SelectionResult
from stance_sweep.ensemble.unfinished import UnfinishedWork, WorkKind
from stance_sweep.execution.executor import Executor
from stance_sweep.execution.resources import Resources
from stance_sweep.features.cache import Cache
from stance_sweep.progress import Observer
from stance_sweep.storage.study import VALIDATION_FOLD, StudyStore
from stance_sweep.storage.study_record import INPUTS_EXCLUDED_FROM_AUTO
from stance_sweep.training.baselines import build_baseline_config, describe_baseline
from stance_sweep.training.costs import FoldCost
from stance_sweep.training.fallbacks import (
    describe_missing_inputs,
    find_missing_inputs,
    get_required_inputs,
    make_fallback_config,
)
from stance_sweep.workflows.cross_validation import CrossValidator
from stance_sweep.workflows.studies.resume import (
    load_trials,
    make_baseline_config,
    open_study_executor,
)
from stance_sweep.workflows.unfinished import join_names, list_unfinished_search

# The candidates' budget, as a number of cross-validated trials of average cost, and in seconds.
MIN_BUDGET_TRIALS = 2
MAX_BUDGET_TRIALS = 6
MIN_BUDGET_SECONDS = 60
# For each missing-input pattern, the cheapest of the top candidates are trained without the inputs.
FALLBACKS_PER_PATTERN = 2
FALLBACK_SHORTLIST_SIZE = 6
# Early elimination runs after these numbers of folds.
_ELIMINATION_FOLD_COUNTS = (2, 3)
_BOTH_HALVES = frozenset({0, 1})
_CONFIRM_STEP = "Run stance-sweep confirm, then fit."


class SelectionDeadlines(NamedTuple):
    has_time_for_candidates: Callable[[], bool]
    has_time_for_fallbacks: Callable[[], bool]


def select_model(
    store: StudyStore,
    corpus: Corpus,
    cache: Cache | None,
    resources: Resources,
    k: int | None,
    observer: Observer,
) -> SelectionResult:
    """Lock a stored study, and run `update_selection` on it."""
    with open_study_executor(store, corpus, cache, resources, observer) as executor:
        return update_selection(store, executor, k)


def update_selection(
    store: StudyStore,
    executor: Executor,
    k: int | None = None,
    *,
    deadlines: SelectionDeadlines | None = None,
    will_refit: bool = False,
) -> SelectionResult:
    """Select an ensemble and store the result, unless the stored selection is up to date.

    Args:
        store: The study, which the caller has locked.
        executor: Runs the folds.
        k: Cross-validate the top `k` trials in full. By default, a study of `auto` cross-validates
            all its trials, best first, and other studies a diverse subset with early elimination.
        deadlines: Stop starting folds, and record the work that remains.
        will_refit: Whether the caller goes on to replace the model and the report.
    """
    previous = store.get_selection()
    unfinished = list(list_unfinished_search(store))
    if previous and not k and _is_up_to_date(previous, store):
        selection = replace(previous, unfinished=unfinished)
    else:
        selection = _ModelSelector(store, executor, deadlines).run_selection(k)
        selection = replace(selection, unfinished=selection.unfinished + unfinished)
    store.set_selection(
        selection, PerformanceSummary(selection, store.record).to_study_attributes()
    )
    if previous and previous.pick != selection.pick:
        next_step = "" if will_refit else " Run stance-sweep fit and report again."
        executor.observer.say(
            "The selected ensemble has changed, so this study's earlier models, predictions and "
            f"reports are outdated.{next_step}"
        )
    return selection


def _is_up_to_date(selection: SelectionResult, store: StudyStore) -> bool:
    return (
        selection.uses_default_candidates
        and selection.trials_seen == sum(bool(trial.scores) for trial in store.get_trials())
        and not any(work.needs_reselection for work in selection.unfinished)
        and store.get_out_of_fold_predictions(selection) is not None
    )


class _ModelSelector:
    def __init__(
        self, store: StudyStore, executor: Executor, deadlines: SelectionDeadlines | None
    ) -> None:
        self.store = store
        self.record = store.record
        self.context = executor.context
        self.declarations = executor.context.declarations
        self.deadlines = deadlines
        self.validator = CrossValidator(executor, store, skip_failures=True)
        self.trials = [trial for trial in load_trials(store, self.context) if trial.scores]
        if not self.trials:
            raise UserError(
                f"the study {store.name!r} has no complete trial. See stance-sweep status."
            )
        self.excluded_inputs = [
            name
            for name in INPUTS_EXCLUDED_FROM_AUTO
            if self.record.is_auto and any(trial.config.is_enabled(name) for trial in self.trials)
        ]
        self.unfinished: list[UnfinishedWork] = []
        splits = self.context.splits
        self.halves = assign_validation_halves(
            splits.is_validation, splits.group_ids, splits.duplicate_ids
        )

    def run_selection(self, k: int | None) -> SelectionResult:
        queue = None
        if k:
            candidates = select_top_candidates(sorted(self.trials, key=lambda t: -t.score), k)
        elif self.record.is_auto:
            queue = CandidateQueue.from_validation(self.trials, *self._load_validation_results())
            candidates = select_top_candidates(queue.trials, len(self.trials))
        else:
            candidates = self._select_diverse_candidates()
        members = [self._make_member(candidate.trial) for candidate in candidates]
        baseline, text_baseline = self._make_baselines()
        patterns = list_patterns(
            get_required_inputs(member.config, self.declarations) for member in [baseline, *members]
        )[1:]
        baselines = [baseline]
        if patterns and text_baseline.key != baseline.key:
            baselines.append(text_baseline)

        # Under a deadline, spend no time on the features of members that may never run.
        self.validator.prepare_features(baselines + members, is_lazy=bool(self.deadlines))
        self.validator.begin_progress(
            "Cross-validating", baselines + members, FALLBACKS_PER_PATTERN * len(patterns)
        )
        if queue:
            candidates = self._run_queue(queue, baselines)
        else:
            candidates = self._run_rounds(candidates, baselines, eliminate=not k)
        self._record_unfinished_work("candidates", members, include_skipped=bool(queue))
        models = [self._build_candidate_model(m, is_fallback=m is not baseline) for m in baselines]
        trial_models = [
            self._build_candidate_model(self._make_member(c.trial), c.unbiased_halves, c.trial)
            for c in candidates
        ]
        models += trial_models + self._run_fallbacks(trial_models, patterns)
        self.validator.finish_progress()

        corpus = self.context.corpus
        inputs = SelectionInputs(
            models,
            self.validator.rows,
            find_missing_inputs(corpus, self.declarations),
            self.halves,
            is_ranking_row=self.context.splits.is_dev | (self.record.space["split"] != "dev"),
            texts=corpus.train["text"].tolist(),
        )
        selection = select_ensemble(
            inputs, len(self.trials), self.store.set_out_of_fold_predictions
        )
        return replace(
            selection,
            unfinished=self.unfinished,
            uses_default_candidates=not k,
            notes=selection.notes + self._list_warnings(),
        )

    def _select_diverse_candidates(self) -> list[Candidate]:
        costs = self.validator.costs
        trials_by_number = {trial.number: trial for trial in self.trials}

        @cache
        def estimate_fold(number: int) -> FoldCost:
            member = self._make_member(trials_by_number[number])
            return costs.estimate_fold(member.config, member.epochs)

        mean_fold_seconds = np.mean([estimate_fold(n).training_seconds for n in trials_by_number])
        trial_count = np.clip(len(self.trials) ** 0.5 / 2, MIN_BUDGET_TRIALS, MAX_BUDGET_TRIALS)
        return select_candidates_within_budget(
            self.trials,
            *self._load_validation_results(),
            lambda trials: costs.estimate_cross_validation_seconds(
                estimate_fold(trial.number) for trial in trials
            ),
            max(mean_fold_seconds * len(self.validator.folds) * trial_count, MIN_BUDGET_SECONDS),
        )

    def _run_rounds(
        self, candidates: list[Candidate], baselines: list[Member], eliminate: bool
    ) -> list[Candidate]:
        """Cross-validate `candidates`, and return those that did not fail and were not dropped."""
        validator = self.validator
        # Fold 0 is last: it is the validation split, so its scores are biased upward.
        fold_order = [*validator.folds[1:], 0]
        fold_counts = [n for n in _ELIMINATION_FOLD_COUNTS if eliminate and n < len(fold_order)]
        for fold_count in [*fold_counts, len(fold_order)]:
            folds = fold_order[:fold_count]
            members = {c.trial.number: self._make_member(c.trial) for c in candidates}
            validator.run_folds([*baselines, *members.values()], folds)
            kept = [n for n, member in members.items() if validator.has_predictions(member, folds)]
            if kept and fold_count < len(fold_order):
                models = [validator.build_model(members[number], folds) for number in kept]
                kept = list(compress(kept, filter_candidates(models, validator.rows, folds)))
            validator.skip_members([member for n, member in members.items() if n not in kept])
            candidates = [candidate for candidate in candidates if candidate.trial.number in kept]
        return candidates

    def _run_queue(self, queue: CandidateQueue, baselines: list[Member]) -> list[Candidate]:
        """Cross-validate in the order of `queue` until the deadline. Return those that finished."""
        members = {trial.number: self._make_member(trial) for trial in queue.trials}
        ordered = list(members.values())
        self.validator.run_folds([*baselines, ordered[0]])  # these run even after the deadline
        has_time = self.deadlines.has_time_for_candidates if self.deadlines else None
        self.validator.run_folds(ordered, has_time=has_time)
        attempted = {number for number, member in members.items() if self._was_attempted(member)}
        return [
            candidate
            for candidate in queue.get_candidates(attempted)
            if self.validator.has_predictions(members[candidate.trial.number])
        ]

    def _run_fallbacks(
        self, candidates: Sequence[CandidateModel], patterns: Sequence[MissingInputs]
    ) -> list[CandidateModel]:
        """Cross-validate variants of the top `candidates` without the inputs of each pattern."""
        validator = self.validator
        if not candidates:
            return []
        scores = validator.rows.compute_scores(
            stack_predicted_labels([c.model for c in candidates])
        )
        top_indices = np.argsort(scores, kind="stable")[::-1][:FALLBACK_SHORTLIST_SIZE]
        shortlist = sorted(
            (candidates[index] for index in top_indices),
            key=lambda candidate: validator.costs.estimate_training_seconds(
                candidate.model.member.config, candidate.model.member.epochs
            ),
        )
        fallbacks: dict[str, tuple[Member, frozenset[int]]] = {}
        for pattern in patterns:
            description = describe_missing_inputs(pattern, self.declarations)
            variants = {}
            for candidate in shortlist:
                member = candidate.model.member
                config = make_fallback_config(pattern, member.config, self.declarations)
                if config != member.config:
                    variant = validator.make_member(
                        config, f"{member.origin} without {description}"
                    )
                    variants[variant.key] = (variant, candidate.unbiased_halves)
            fallbacks |= dict(list(variants.items())[:FALLBACKS_PER_PATTERN])
        members = [member for member, _ in fallbacks.values()]
        has_time = self.deadlines.has_time_for_fallbacks if self.deadlines else None
        validator.run_folds(members, has_time=has_time)
        self._record_unfinished_work("fallbacks", members, include_skipped=True)
        return [
            self._build_candidate_model(member, unbiased_halves, is_fallback=True)
            for member, unbiased_halves in fallbacks.values()
            if validator.has_predictions(member)
        ]

    def _make_baselines(self) -> list[Member]:
        """Return the baseline on the space's modalities, and the baseline on text only."""
        configs = [trial.config for trial in self.trials]
        return [
            self.validator.make_member(config, describe_baseline(config))
            for config in (
                make_baseline_config(self.record, self.declarations, configs),
                build_baseline_config(self.declarations, configs[0], {"text"}),
            )
        ]

    def _make_member(self, trial: Trial) -> Member:
        # Screening trains for fewer epochs, so the best epoch at full fidelity may be later.
        best_epoch = 2 * trial.best_epoch if trial.screened else trial.best_epoch
        config = trial.config
        if self.excluded_inputs:
            disabled = dict.fromkeys(self.excluded_inputs, 0.0)
            config = self.declarations.build_config({**config.params, **disabled})
        return self.validator.make_member(config, f"trial {trial.number}", best_epoch)

    def _build_candidate_model(
        self,
        member: Member,
        unbiased_halves: frozenset[int] = _BOTH_HALVES,
        trial: Trial | None = None,
        *,
        is_fallback: bool = False,
    ) -> CandidateModel:
        required_inputs = get_required_inputs(member.config, self.declarations)
        model = self.validator.build_model(member)
        return CandidateModel(model, required_inputs, unbiased_halves, trial, is_fallback)

    def _load_validation_results(self) -> tuple[Array, LabelledRows, Array]:
        """Return each trial's labels for the validation rows, those rows and their halves."""
        is_validation = self.halves >= 0
        names = [str(trial.number) for trial in self.trials]
        labels = {
            name: values.reshape(is_validation.sum(), -1).argmax(1).astype(np.int8)
            for name, values in self.store.get_predictions(names, VALIDATION_FOLD)
        }
        return (
            np.stack([labels[name] for name in names]),
            self.validator.rows[is_validation],
            self.halves[is_validation],
        )

    def _record_unfinished_work(
        self, kind: WorkKind, members: Sequence[Member], include_skipped: bool
    ) -> None:
        """Record the `members` that failed and, if `include_skipped`, those that never ran."""
        failures = {
            member.origin: reason
            for member in members
            if (reason := self.validator.get_failure_reason(member))
        }
        if failures:
            cause = next(iter(failures.values())).rstrip(".")
            reason = f"Cross-validation failed for {join_names(failures)}: {cause}."
            self.unfinished.append(UnfinishedWork(kind, reason, _CONFIRM_STEP))
        skipped = [member.origin for member in members if not self._was_attempted(member)]
        if include_skipped and skipped:
            reason = (
                f"There was no time to cross-validate {len(skipped):,} of {len(members):,} {kind} "
                f"({join_names(skipped)})."
            )
            self.unfinished.append(UnfinishedWork(kind, reason, _CONFIRM_STEP))

    def _was_attempted(self, member: Member) -> bool:
        validator = self.validator
        return validator.has_predictions(member) or bool(validator.get_failure_reason(member))

    def _list_warnings(self) -> list[str]:
        if not self.excluded_inputs:
            return []
        return [
            f"Some trials have {' and '.join(self.excluded_inputs)}, which auto no longer uses. "
            "Their cross-validated scores and the selected ensemble are without those inputs."
        ]
