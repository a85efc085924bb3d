"""Calibrate a final model on out-of-fold predictions: its study's if stored, and otherwise new."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from stance_sweep.core.arrays import Array
from stance_sweep.core.authorship import Authorship
from stance_sweep.core.errors import UserError
from stance_sweep.core.formatting import format_duration
from stance_sweep.core.missing_inputs import NO_MISSING_INPUTS, MissingInputs
from stance_sweep.core.records import Failure
from stance_sweep.data.corpus import Corpus
from stance_sweep.data.reference import select_reference_rows
from stance_sweep.ensemble.calibration import Calibration, CalibrationRows
from stance_sweep.ensemble.selected_ensemble import Member, scale_temperature
from stance_sweep.execution.executor import Executor
from stance_sweep.execution.jobs import Job
from stance_sweep.execution.resources import Resources
from stance_sweep.features.cache import Cache
from stance_sweep.features.word_moments import WordMoments
from stance_sweep.inference.model import Model
from stance_sweep.models.families import get_family
from stance_sweep.progress import SILENT, Observer
from stance_sweep.storage.study import StudyStore
from stance_sweep.training.costs import CostModel
from stance_sweep.training.evaluator import Evaluator, TrainingContext
from stance_sweep.training.fallbacks import find_missing_inputs, get_fallbacks
from stance_sweep.workflows.cross_validation import CrossValidator, get_prediction_name
from stance_sweep.workflows.refit import create_config_splits

# In estimated seconds on one core. A longer cross-validation runs only if `is_required`.
MAX_CALIBRATION_SECONDS = 300
_MAX_DEV_REFIT_SECONDS = 60
# A shorter one finishes before worker processes would have started.
_PARALLEL_THRESHOLD_SECONDS = 20


def calibrate_model(
    model: Model,
    corpus: Corpus,
    metric: str | None,
    cache: Cache | None,
    store: StudyStore | None = None,
    *,
    resources: Resources,
    is_required: bool = False,
    observer: Observer = SILENT,
) -> Model:
    """Return `model` with a calibration. Unless `is_required`, skip one that is slow or fails.

    `store` is the study that selected the model, if that study ran on `corpus`.
    """
    if store and not store.has_splits():
        store = None
    splits = store.get_splits() if store else create_config_splits(model.members[0].config, corpus)
    context = TrainingContext.from_corpus(corpus, model.declarations, splits, cache, metric)
    fallbacks = get_fallbacks(model.declarations)
    ensembles = {
        missing_inputs: ensemble
        for missing_inputs, ensemble in model.selected_ensemble.by_missing_inputs.items()
        if all(fallbacks[name].is_cross_validated for name in missing_inputs)
    }
    members = {m.key: m for ensemble in ensembles.values() for m in ensemble.members}
    authors = Authorship.from_posts(corpus.train)

    def predict_out_of_fold(
        context: TrainingContext, stored: dict[str, Array], max_seconds: float
    ) -> dict[MissingInputs, Array]:
        """Cross-validate the members that `stored` lacks, and combine each ensemble's."""
        missing = [member for key, member in members.items() if key not in stored]
        by_member = stored | _cross_validate(
            context, missing, resources, math.inf if is_required else max_seconds, observer
        )
        return {
            missing_inputs: ensemble.compute_probabilities(
                [
                    scale_temperature(by_member[m.key], m.inverse_temperature)
                    for m in ensemble.members
                ],
                authors,
            ).astype(np.float32)
            for missing_inputs, ensemble in ensembles.items()
        }

    stored = _load_predictions(store, context, list(members.values())) if store else {}
    try:
        probabilities = predict_out_of_fold(context, stored, MAX_CALIBRATION_SECONDS)
    except UserError as error:
        if is_required:
            raise UserError(f"the model cannot be calibrated: {error}") from None
        observer.say(f"Left out the calibration: {error}")
        return model
    reference_indices = np.flatnonzero(
        select_reference_rows(
            splits.is_dev, splits.group_ids, corpus.labels, probabilities[NO_MISSING_INPUTS]
        )
    )
    if len(reference_indices) < len(corpus.train):
        observer.say(
            f"Calibrating on the {len(reference_indices):,} dev rows, which differ from training's."
        )
        # The final model also trains on dev rows, so folds that exclude them make other errors.
        dev_splits = replace(splits, is_dev=np.zeros_like(splits.is_dev))
        try:
            probabilities = predict_out_of_fold(
                replace(context, splits=dev_splits), {}, _MAX_DEV_REFIT_SECONDS
            )
        except UserError as error:
            observer.say(
                "The calibration is approximate, since its folds did not train on dev rows as the "
                f"model does: {error} To run those folds, use fit --calibrate."
            )
    rows = CalibrationRows(
        out_of_fold=probabilities,
        gold=corpus.labels,
        group_ids=splits.group_ids,
        authors=authors.codes,
        targets=corpus.train["target"].to_numpy(),
        missing_inputs=find_missing_inputs(corpus, model.declarations),
    )
    calibration = Calibration.fit(
        rows.select_rows(reference_indices),
        authors.duplicate_weights[reference_indices],
        splits.group_type == "target",
    )
    if not calibration.by_target:
        reference_posts = corpus.train.iloc[reference_indices]
        word_moments = WordMoments.fit(
            reference_posts["text"].tolist(),
            corpus.labels[reference_indices],
            calibration.encode_targets(reference_posts["target"]),
            splits.group_ids[reference_indices],
        )
        calibration = replace(calibration, word_moments=word_moments)
    return replace(model, calibration=calibration)


def _load_predictions(
    store: StudyStore, context: TrainingContext, members: Sequence[Member]
) -> dict[str, Array]:
    """Return stored predictions by `Member.key`, from runs of at least `member.epochs` epochs."""
    predictions = {}
    folds = context.splits.folds
    for member in members:
        if not member.epochs:
            continue
        family = get_family(member.config, context.declarations.components)
        epoch_counts = range(member.epochs, family.get_max_epochs(member.config) + 1)
        names = [get_prediction_name(replace(member, epochs=count)) for count in epoch_counts]
        by_fold = {}
        for fold, split in enumerate(folds):
            if runs := dict(store.get_predictions(names, fold)):
                shape = (-1, len(split.validation_indices), len(context.corpus.classes))
                by_fold[fold] = runs[min(runs)].reshape(shape)
        if len(by_fold) == len(folds):
            predictions[member.key] = _merge_folds(context, by_fold, member.epochs - 1)
    return predictions


def _cross_validate(
    context: TrainingContext,
    members: Sequence[Member],
    resources: Resources,
    max_seconds: float,
    observer: Observer,
) -> dict[str, Array]:
    """Return new predictions by `Member.key`. Raise if they would take over `max_seconds`."""
    if not members:
        return {}
    costs = CostModel(context)
    seconds = costs.estimate_cross_validation_seconds(
        costs.estimate_fold(member.config, member.epochs) for member in members
    )
    if seconds > max_seconds:
        raise UserError(f"it would take about {format_duration(seconds)} on one core.")
    configs = [member.config for member in members]
    is_short = seconds <= _PARALLEL_THRESHOLD_SECONDS
    with Executor(context, resources, configs, observer, is_short=is_short) as executor:
        validator = CrossValidator(executor)
        validator.prepare_features(members, is_lazy=True)
        validator.begin_progress("Calibrating", members)
        # Resolve the epoch count once per member instead of once per fold.
        jobs = [Job(Evaluator.resolve_epochs, (m.config, m.epochs), tag=m) for m in members]
        resolved = {}
        for job, result in executor.run_jobs(jobs):
            if isinstance(result, Failure):
                raise UserError(result.reason)
            resolved[job.tag.key] = replace(job.tag, epochs=result)
        validator.run_folds(list(resolved.values()))
        validator.finish_progress()
    return {
        key: _merge_folds(context, validator.get_predictions(member), -1)
        for key, member in resolved.items()
    }


def _merge_folds(context: TrainingContext, by_fold: Mapping[int, Array], epoch_index: int) -> Array:
    """Return [rows, classes] from each fold's [epochs, validation rows, classes]."""
    probabilities = np.empty((len(context.corpus.train), len(context.corpus.classes)), np.float32)
    for fold, split in enumerate(context.splits.folds):
        probabilities[split.validation_indices] = by_fold[fold][epoch_index]
    return probabilities
