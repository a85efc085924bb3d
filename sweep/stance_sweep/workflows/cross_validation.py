"""The cross-validation loop of model selection, ablation and calibration."""

from collections.abc import Callable, Sequence

from stance_sweep.core.arrays import Array
from stance_sweep.core.authorship import Authorship
from stance_sweep.core.errors import UserError
from stance_sweep.core.records import Failure, TrialConfig
from stance_sweep.data.splits import require_trainable_split
from stance_sweep.ensemble.intervals import LabelledRows
from stance_sweep.ensemble.out_of_fold import OutOfFoldModel
from stance_sweep.ensemble.selected_ensemble import Member
from stance_sweep.execution.executor import Executor
from stance_sweep.execution.jobs import Job
from stance_sweep.models.families import get_family
from stance_sweep.storage.study import StudyStore
from stance_sweep.training.costs import CostModel
from stance_sweep.training.evaluator import Evaluator


class CrossValidator:
    """Computes each member's predictions for every fold and every epoch up to `member.epochs`.

    Args:
        executor: Runs the folds. The caller prepares its features.
        store: A locked study, from which finished folds are read and to which new ones are written.
        skip_failures: Log a member whose fold fails and continue, instead of raising `UserError`.
    """

    def __init__(
        self, executor: Executor, store: StudyStore | None = None, *, skip_failures: bool = False
    ) -> None:
        context = executor.context
        for split in context.splits.folds:
            require_trainable_split(context.corpus, split)
        self.rows = LabelledRows(
            context.corpus.labels,
            context.splits.group_ids,
            context.splits.fold_ids,
            Authorship.from_posts(context.corpus.train),
            context.metric,
        )
        self.costs = CostModel(context)
        self.folds = range(len(context.splits.folds))
        self._executor = executor
        self._store = store
        self._skip_failures = skip_failures
        self._predictions: dict[str, dict[int, Array]] = {}
        self._failure_reasons: dict[str, str] = {}
        self._remaining_count = 0

    def make_member(
        self, config: TrialConfig, origin: str, best_epoch: int | None = None
    ) -> Member:
        """Return a member with the largest useful epoch count, given a trial's `best_epoch`."""
        family = get_family(config, self._executor.context.declarations.components)
        return Member(config, family.get_max_epochs(config, best_epoch), origin=origin)

    def prepare_features(self, members: Sequence[Member], *, is_lazy: bool = False) -> None:
        """Prepare the features of the `members` that have unfinished folds. See `Executor`."""
        # A cluster also needs the finished members' features, for their fallback models.
        if not self._executor.resources.dask_address:
            members = [member for member, _ in self._list_missing_folds(members, self.folds)]
        self._executor.prepare_features(
            {member.key: member.config for member in members}.values(),
            self._executor.context.splits.folds,
            is_lazy=is_lazy,
        )

    def begin_progress(self, title: str, members: Sequence[Member], extra_count: int = 0) -> None:
        """Start a progress bar for `members` and for `extra_count` that are not yet known."""
        self._remaining_count = len(self._list_missing_folds(members, self.folds))
        if self._remaining_count:
            self._remaining_count += len(self.folds) * extra_count
        total = len(self.folds) * (len(members) + extra_count)
        self._executor.observer.begin(title, total, total - self._remaining_count)

    def run_folds(
        self,
        members: Sequence[Member],
        folds: Sequence[int] | None = None,
        has_time: Callable[[], bool] | None = None,
    ) -> None:
        """Run the missing `folds`, by default all: slowest first, or in order with `has_time`."""
        missing = self._list_missing_folds(members, folds or self.folds)
        if not has_time:
            missing.sort(
                key=lambda pair: (
                    -self.costs.estimate_training_seconds(pair[0].config, pair[0].epochs)
                )
            )
        make_task = self._executor.context.make_fold_task
        jobs = (
            Job(
                Evaluator.predict_each_epoch,
                (make_task(member.config, fold, member.epochs),),
                tag=(member, fold),
            )
            for member, fold in missing
        )
        for job, result in self._executor.run_jobs(jobs, has_time):
            member, fold = job.tag
            if isinstance(result, Failure):
                self._record_failure(member, result)
            else:
                if self._store:
                    self._store.set_predictions(get_prediction_name(member), fold, result)
                self._predictions[member.key][fold] = result
            self._advance_progress(1)

    def skip_members(self, members: Sequence[Member]) -> None:
        """Count the missing folds of `members` as done in the progress bar."""
        self._advance_progress(
            sum(len(self.folds) - len(self._predictions[member.key]) for member in members)
        )

    def finish_progress(self) -> None:
        self._advance_progress(self._remaining_count)

    def has_predictions(self, member: Member, folds: Sequence[int] | None = None) -> bool:
        return self._predictions[member.key].keys() >= set(folds or self.folds)

    def get_failure_reason(self, member: Member) -> str | None:
        return self._failure_reasons.get(member.key)

    def get_predictions(
        self, member: Member, folds: Sequence[int] | None = None
    ) -> dict[int, Array]:
        """Return [epochs, rows, classes] for each of `folds`, by default all."""
        if reason := self.get_failure_reason(member):
            raise _make_failure_error(member, reason)
        return {fold: self._predictions[member.key][fold] for fold in folds or self.folds}

    def build_model(self, member: Member, folds: Sequence[int] | None = None) -> OutOfFoldModel:
        return OutOfFoldModel.from_folds(member, self.get_predictions(member, folds), self.rows)

    def _record_failure(self, member: Member, failure: Failure) -> None:
        if not self._skip_failures:
            raise _make_failure_error(member, failure.reason)
        if member.key not in self._failure_reasons:
            self._executor.observer.say(f"Left out {member.origin}: {failure.reason}")
        self._failure_reasons[member.key] = failure.reason

    def _advance_progress(self, fold_count: int) -> None:
        if fold_count := min(fold_count, self._remaining_count):
            self._remaining_count -= fold_count
            self._executor.observer.advance(fold_count)

    def _list_missing_folds(
        self, members: Sequence[Member], folds: Sequence[int]
    ) -> list[tuple[Member, int]]:
        members_by_key = {m.key: m for m in members if m.key not in self._failure_reasons}
        self._load_predictions(
            [member for key, member in members_by_key.items() if key not in self._predictions]
        )
        return [
            (member, fold)
            for key, member in members_by_key.items()
            for fold in folds
            if fold not in self._predictions[key]
        ]

    def _load_predictions(self, members: Sequence[Member]) -> None:
        self._predictions |= {member.key: {} for member in members}
        if not self._store:
            return
        keys_by_name = {get_prediction_name(member): member.key for member in members}
        for fold in self.folds:
            shape = (-1, (self.rows.fold_ids == fold).sum(), len(self.rows.metric.classes))
            for name, values in self._store.get_predictions(list(keys_by_name), fold):
                self._predictions[keys_by_name[name]][fold] = values.reshape(shape)


def get_prediction_name(member: Member) -> str:
    """Return the name under which a study stores the fold predictions of `member`."""
    return f"each-epoch-{member.key}"


def _make_failure_error(member: Member, reason: str) -> UserError:
    return UserError(f"cross-validating {member.origin or 'a fallback model'} failed: {reason}")
