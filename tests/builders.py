"""Factories for the records that tests need."""

from dataclasses import replace

import numpy as np

from stance_sweep.core.classes import STANCES
from stance_sweep.core.records import Trial, TrialConfig
from stance_sweep.data.splits import DataSplits, Splitter
from stance_sweep.storage.study import StudyStore
from stance_sweep.storage.study_record import RunRecord, StudyRecord
from stance_sweep.training.declarations import Declarations
from stance_sweep.training.evaluator import TrainingContext

LABELS = list(STANCES.names)


def make_context(corpus, cache=None, declarations=None):
    return TrainingContext.from_corpus(
        corpus, declarations or Declarations(), Splitter().create_splits(corpus), cache
    )


def make_complete_trial(number, score, params, **fields):
    return Trial(number, "COMPLETE", TrialConfig(params), score, {"f_avg": score}, **fields)


def make_study_record(**overrides):
    record = StudyRecord(
        id="synthetic",
        data_title="synthetic",
        data_summary="synthetic",
        data_digests={},
        stop_words=[],
        segment=True,
        classes=LABELS,
        metric_name="f_avg",
        group_type="author",
        validation_row_count=0,
        space_name="synthetic",
        space={},
        named_configs={},
        varying=[],
        embeddings={},
        plugins={},
        revisions={},
        seed=0,
        sampler="random",
        versions={},
    )
    return replace(record, **overrides)


def create_empty_study(database, name="study"):
    """Create a study with no trials and placeholder splits, and return its store."""
    splits = DataSplits("author", *np.zeros((5, 1), int))
    store = StudyStore(database, name)
    store.create_study(make_study_record(id=name), RunRecord(0, 0, 1, None), splits, "")
    return store


def make_labelled_frame(corpus):
    """Return the training posts of `corpus` as a user's DataFrame."""
    labels = np.array(corpus.classes.names)[corpus.labels]
    return corpus.train[["author", "text"]].assign(label=labels)
