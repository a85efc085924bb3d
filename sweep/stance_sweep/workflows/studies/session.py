"""Open a new or stored study for a run of trials. Nothing is stored before the checks pass."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

from stance_sweep.core.errors import UserError
from stance_sweep.core.metrics import Metric
from stance_sweep.core.records import Failure, Trial, TrialConfig
from stance_sweep.data.corpus import Corpus
from stance_sweep.data.deduplication import compute_duplicate_ids
from stance_sweep.data.validation import validate_corpus
from stance_sweep.execution.executor import Executor
from stance_sweep.execution.jobs import Job
from stance_sweep.execution.resources import Resources
from stance_sweep.progress import Observer
from stance_sweep.search.coverage import get_covering_configs, require_preparable_space
from stance_sweep.search.restriction import resolve_split, restrict_space
from stance_sweep.search.sampling import Sampler
from stance_sweep.search.space import SearchSpace
from stance_sweep.storage.catalogue import list_study_names
from stance_sweep.storage.database import Database
from stance_sweep.storage.study import StudyStore
from stance_sweep.storage.study_record import RunRecord, StudyRecord
from stance_sweep.storage.workspace import Workspace
from stance_sweep.training.baselines import evaluate_baselines
from stance_sweep.training.evaluator import TrainingContext
from stance_sweep.workflows.options import SweepOptions
from stance_sweep.workflows.studies import naming, provenance
from stance_sweep.workflows.studies.changes import (
    describe_space_changes,
    describe_split_change,
    require_trials_in_space,
)
from stance_sweep.workflows.studies.resume import (
    load_stored_space,
    load_trials,
    make_baseline_config,
    restore_corpus_and_splits,
)

_MAX_NAME_LENGTH = 500


@dataclass(frozen=True)
class StudySession:
    """A locked study. `record` describes this run, and `stored_record` is None for a new study."""

    store: StudyStore
    context: TrainingContext
    space: SearchSpace
    record: StudyRecord
    stored_record: StudyRecord | None
    stored_trials: list[Trial]
    observer: Observer

    def open_executor(self, resources: Resources) -> Executor:
        if resources.dask_address:
            require_preparable_space(self.space)
        return Executor(self.context, resources, get_covering_configs(self.space), self.observer)

    def create_sampler(self) -> Sampler:
        return Sampler(self.space, self.record.seed, self.record.sampler, self.stored_trials)

    def start_run(
        self,
        executor: Executor,
        sampler: Sampler,
        new_trials: Sequence[Trial],
        configs: list[TrialConfig],
        total: int,
    ) -> None:
        """Build the features of `configs`, store a run of `total` trials, and score baselines."""
        store = self.store
        split = self.context.splits.validation
        self.observer.say(
            f"Study {store.name}: {len(split.train_indices):,} rows train and "
            f"{len(split.validation_indices):,} validate ({self.record.split_description}). "
            f"{self.record.metric.definition}"
        )
        stored_record = self.stored_record
        changes = describe_space_changes(stored_record, self.space) if stored_record else []
        baseline = None
        if changes or not (stored_record and store.get_baseline_scores()):
            all_configs = [trial.config for trial in (*self.stored_trials, *new_trials)] + configs
            baseline = make_baseline_config(self.record, self.context.declarations, all_configs)
        executor.prepare_features([*configs, baseline] if baseline else configs, [split])

        if changes:
            self._extend_space(sampler, changes, total)
        run = RunRecord(
            start_time=time.time(),
            trial_count=total,
            worker_count=executor.worker_count,
            data_path=self.context.corpus.path,
            workspace=str(store.database.workspace),
        )
        if stored_record:
            provenance.resume_study(store, self.record, run)
        else:
            provenance.create_study(store, self.record, self.context, run)
        if baseline:
            self._score_baselines(executor, baseline)

    def _extend_space(self, sampler: Sampler, changes: list[str], total: int) -> None:
        assert self.stored_record
        trials = self.stored_trials
        self.store.update_space(
            provenance.extend_record(self.stored_record, self.record, len(trials)),
            [(trial, sampler.to_optuna_params(trial.config)) for trial in trials],
        )
        next_step = " Raise --trials to try more." if total <= len(trials) else ""
        self.observer.say(
            f"The space's {'; '.join(changes)}. All {len(trials):,} trials lie in it, and are "
            f"kept.{next_step}"
        )

    def _score_baselines(self, executor: Executor, config: TrialConfig) -> None:
        [(_, result)] = executor.run_jobs([Job(evaluate_baselines, (config,))])
        if isinstance(result, Failure):
            self.observer.say(f"The baselines failed: {result.reason}")
            return
        self.store.set_baseline_scores(result)
        scores = ", ".join(f"{name} {score:.3f}" for name, score in result.items())
        self.observer.say(f"Baselines on the validation rows: {scores}.")


@contextmanager
def open_session(
    corpus: Corpus,
    space: SearchSpace,
    options: SweepOptions,
    workspace: Workspace,
    study_name: str | None,
    observer: Observer,
    pin_encoders: Callable[[SearchSpace, TrainingContext], SearchSpace] | None = None,
) -> Iterator[StudySession]:
    """Validate the data, find and lock the study, and check that it can be resumed.

    `pin_encoders` chooses the pretrained encoders that trials may use. By default, all are pinned.
    """
    metric = Metric.from_classes(corpus.classes, options.metric or space.metric)
    duplicate_ids = compute_duplicate_ids(corpus.train["text"])
    report = validate_corpus(corpus, space.max_tokens, duplicate_ids)
    observer.say(report.format_summary())
    for warning in report.warnings:
        observer.say(f"Note: {warning}")
    resolve_split(space, corpus)  # raises before a database is created
    if study_name and (len(study_name) > _MAX_NAME_LENGTH or not study_name.isprintable()):
        raise UserError(
            f"a study's name must be printable, and at most {_MAX_NAME_LENGTH} characters long."
        )

    def build_context(
        store: StudyStore, stored_record: StudyRecord | None
    ) -> tuple[TrainingContext, SearchSpace]:
        """Return the context and the restricted space. A stored study keeps its own splits."""
        if stored_record:
            run_space = _restore_space(space, corpus, stored_record)
            run_corpus, splits = restore_corpus_and_splits(store, corpus)
        else:
            run_space = resolve_split(space, corpus)
            run_corpus = corpus
            splits = run_space.splitter.create_splits(corpus, duplicate_ids)
        row_count = len(splits.validation.train_indices)
        run_space = restrict_space(run_space, run_corpus, row_count, observer.say)
        metric_name = options.metric or (
            stored_record.metric_name if stored_record else space.metric
        )
        context = TrainingContext.from_corpus(
            run_corpus, run_space.declarations, splits, workspace.cache, metric_name
        )
        run_space = pin_encoders(run_space, context) if pin_encoders else run_space.pin_revisions()
        return replace(context, declarations=run_space.declarations), run_space

    with closing(Database(workspace)) as database:
        database.on_outage = observer.say
        list_study_names(database)  # migrates first, since a migration locks every study
        name = study_name or naming.choose_study_name(
            database, corpus, space, metric, duplicate_ids, observer.say
        )
        store = StudyStore(database, name)
        with store.acquire_lock():
            stored_record = store.record if name in list_study_names(database) else None
            split_warning = None
            if (
                study_name
                and stored_record
                and (change := describe_split_change(store, corpus, space, duplicate_ids))
            ):
                split_warning = (
                    f"This study's scores may not hold for the data as it is now: {change}. For "
                    "scores that do, run again without --study, or with a new name."
                )
                observer.say(f"Note: {split_warning}")
            context, run_space = build_context(store, stored_record)

            if not (study_name or stored_record or run_space.is_preset) and (
                source := naming.find_extended_study(database, context, run_space, options)
            ):
                provenance.copy_study(store, source, context)
                observer.say(
                    f"Starting from the trials of {source.name}, whose space this one extends. "
                    "With --study NAME, a new study starts from none."
                )
                stored_record = store.record
                context, run_space = build_context(store, stored_record)

            record = provenance.make_record(
                context, report.format_summary(), run_space, options, stored_record
            )
            if options.screen and record.sampler == "tpe":
                raise UserError("--screen draws all trials first, so tpe cannot learn. Drop one.")
            record = replace(record, split_warning=split_warning)
            stored_trials = []
            if stored_record:
                provenance.require_compatible_study(name, stored_record, record, store.get_trials())
                for change in provenance.describe_version_changes(stored_record, record):
                    observer.say(f"Note: since this study began, {change}.")
                stored_trials = load_trials(store, context)
                require_trials_in_space(name, stored_record, stored_trials, run_space)
            yield StudySession(
                store, context, run_space, record, stored_record, stored_trials, observer
            )


def _restore_space(space: SearchSpace, corpus: Corpus, record: StudyRecord) -> SearchSpace:
    """Return `space` with the study's split and encoder revisions, and a preset as it was."""
    space = resolve_split(space, corpus, record.space)
    space = replace(space, declarations=replace(space.declarations, revisions=record.revisions))
    if not (space.is_preset and space.name == record.space_name):
        return space
    distributions = dict(load_stored_space(record, space.declarations).distributions)
    if "seed" not in space.distributions:  # the record has the default, which no trial used
        del distributions["seed"]
    return replace(space, distributions=distributions)
