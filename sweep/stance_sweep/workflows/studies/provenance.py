"""Record a study's inputs, and check that a resumed run has the same ones."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import distributions
from pathlib import Path
from uuid import uuid4

from stance_sweep.core.arrays import compute_digest
from stance_sweep.core.errors import UserError
from stance_sweep.core.formatting import escape_line
from stance_sweep.core.records import Trial
from stance_sweep.data.corpus import Corpus
from stance_sweep.search.space import SearchSpace
from stance_sweep.storage.study import StudyStore
from stance_sweep.storage.study_record import RunRecord, StudyRecord
from stance_sweep.training.evaluator import TrainingContext
from stance_sweep.workflows.options import SweepOptions

_LIBRARIES = ("stance-sweep", "torch", "optuna", "scikit-learn", "gensim", "numpy", "numba")


def make_record(
    context: TrainingContext,
    data_summary: str,
    space: SearchSpace,
    options: SweepOptions,
    stored: StudyRecord | None,
) -> StudyRecord:
    """Describe a run. `stored` supplies the seed and the sampler if `options` does not."""
    corpus = context.corpus
    declarations = space.declarations
    default_seed = stored.seed if stored else 0
    return StudyRecord(
        id=uuid4().hex,
        data_title=escape_line(corpus.title),
        data_summary=escape_line(data_summary),
        data_digests=corpus.digests,
        stop_words=sorted(corpus.stop_words),
        segment=corpus.segment,
        classes=list(corpus.classes.names),
        metric_name=context.metric.name,
        group_type=context.splits.group_type,
        validation_row_count=len(context.splits.validation.validation_indices),
        space_name=escape_line(space.name),
        space=space.to_dict(),
        named_configs={name: dict(params) for name, params in space.named_configs.items()},
        varying=list(space.varying_distributions),
        embeddings={name: dict(table) for name, table in declarations.embeddings.items()},
        plugins={path: compute_digest(code) for path, code in declarations.plugins.items()},
        plugin_inputs=declarations.describe_plugin_inputs(),
        revisions=dict(declarations.revisions),
        seed=default_seed if options.seed is None else options.seed,
        sampler=options.sampler or (stored.sampler if stored else "random"),
        versions={name: d.version for name in _LIBRARIES for d in distributions(name=name)},
    )


def create_study(
    store: StudyStore,
    record: StudyRecord,
    context: TrainingContext,
    run: RunRecord,
    source_name: str | None = None,
) -> None:
    """Create the study, with the trials of the study `source_name` if that is given."""
    description = (
        f"Data: `{record.data_summary.replace('`', '')}`\n\n"
        f"Seed: {record.seed}\n\n"
        f"{record.metric.definition} Where `cross_validated` is 1, a trial's value is its "
        "cross-validated score, and the best of those leads. The others are marked infeasible: "
        "their values are from the validation rows alone, and approximate where `screened` is 1."
        "\n\nOnce a run has ended, the study's attributes include the selected ensemble (`pick`) "
        "and the estimated test score (`expected`)."
    )
    store.create_study(record, run, context.splits, description, source_name)


def copy_study(store: StudyStore, source: StudyStore, context: TrainingContext) -> None:
    """Copy `source` without its selection, which the stored folds make quick to repeat."""
    with source.acquire_lock():
        record = replace(source.record, id=uuid4().hex)
        run = replace(source.last_run, start_time=time.time())
        create_study(store, record, context, run, source.name)


def resume_study(store: StudyStore, current: StudyRecord, run: RunRecord) -> None:
    """Store `run`, the current paths of the study's files, and any split warning."""
    record = replace(
        store.record,
        embeddings=current.embeddings,
        plugins=current.plugins,
        revisions=current.revisions,
        split_warning=current.split_warning,
    )
    store.record_resume(record, run)


def extend_record(stored: StudyRecord, current: StudyRecord, trial_count: int) -> StudyRecord:
    """Return `stored` with the space of `current`, which applies after `trial_count` trials."""
    return replace(
        stored,
        space_name=current.space_name,
        space=current.space,
        named_configs=current.named_configs,
        varying=current.varying,
        embeddings=current.embeddings,
        revisions=current.revisions,
        extended_after=[*stored.extended_after, trial_count],
    )


def require_compatible_study(
    study_name: str, stored: StudyRecord, current: StudyRecord, trials: Sequence[Trial]
) -> None:
    if changes := list(_describe_incompatibilities(stored, current, trials)):
        raise UserError(
            f"the study {study_name!r} cannot be resumed, since its scores would not be "
            f"comparable: {'; '.join(changes)}. Undo that, or start a new study with --study NAME."
        )


def describe_version_changes(stored: StudyRecord, current: StudyRecord) -> list[str]:
    return [
        f"{library} {stored.versions.get(library)} is now {version}"
        for library, version in current.versions.items()
        if stored.versions.get(library) != version
    ]


def has_data_changed(record: StudyRecord, corpus: Corpus) -> bool:
    digests = record.data_digests
    return not digests or any(corpus.digests.get(key) != value for key, value in digests.items())


def has_same_embeddings(stored: Mapping[str, Mapping], current: Mapping[str, Mapping]) -> bool:
    """Compare by digest where one was recorded, so that a moved file counts as unchanged."""

    def is_same_embedding(old: Mapping, new: Mapping) -> bool:
        if "model" in old and not old["digest"]:
            return new.get("model") in (old["model"], str(Path(old["model"]).absolute()))
        return all(old.get(key) == new.get(key) for key in ("digest", "method", "size"))

    return stored.keys() == current.keys() and all(
        is_same_embedding(stored[n], current[n]) for n in stored
    )


def _describe_incompatibilities(
    stored: StudyRecord, current: StudyRecord, trials: Sequence[Trial]
) -> Iterator[str]:
    values = {
        "the seed": (stored.seed, current.seed),
        "the sampler": (stored.sampler, current.sampler),
        "the metric": (stored.metric_name, current.metric_name),
        "the space's split": (stored.space["split"], current.space["split"]),
        "the space's split_seed": (stored.space["split_seed"], current.space["split_seed"]),
    }
    for name, (old, new) in values.items():
        if old != new:
            yield f"{name} changed from {old} to {new}"
    # A space may declare further embeddings, but not under a name that its trials have used.
    used_names = {*stored.embeddings, *(v for t in trials for v in t.config.params.values())}
    embeddings = {name: table for name, table in current.embeddings.items() if name in used_names}
    if not has_same_embeddings(stored.embeddings, embeddings):
        yield "a declared embedding or its file changed"
    if list(stored.plugins.values()) != list(current.plugins.values()):
        yield "a plugin changed"
