"""Train tasks on one corpus. A task is a configuration, a split and a seed."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from stance_sweep.core.arrays import Array, Arrays, compute_digest, derive_seed
from stance_sweep.core.metrics import Metric
from stance_sweep.core.records import Evaluation, TrialConfig
from stance_sweep.data.corpus import Corpus
from stance_sweep.data.splits import DataSplits, Split, compute_group_ids
from stance_sweep.features.cache import Cache
from stance_sweep.features.pipeline import FeaturePipeline
from stance_sweep.features.store import FeatureStore, TrainingPosts
from stance_sweep.models.families import get_family
from stance_sweep.models.family import Fidelity, TrainingData
from stance_sweep.training.declarations import Declarations


@dataclass(frozen=True)
class Task:
    """One training run. With `epochs=None`, the validation split determines the epoch count."""

    config: TrialConfig
    split: Split
    seed: int
    epochs: int | None = None

    @property
    def seeded_config(self) -> TrialConfig:
        return TrialConfig({**self.config.params, "seed": self.seed})


@dataclass(frozen=True)
class TrainingContext:
    """The data that each worker receives once. `corpus` has no test posts.

    `test_posts` are for final models only: their authors get graph embeddings, and their words
    are looked up in vector files. Word vectors may not be trained on `reserved_texts`.
    """

    corpus: Corpus
    declarations: Declarations
    splits: DataSplits
    metric: Metric
    cache_directory: Path | None
    cache_limit_gb: float
    reserved_texts: frozenset[str] = frozenset()
    device: str = "cpu"
    test_posts: pd.DataFrame | None = None

    @classmethod
    def from_corpus(
        cls,
        corpus: Corpus,
        declarations: Declarations,
        splits: DataSplits,
        cache: Cache | None,
        metric: str | None = None,
    ) -> TrainingContext:
        reserved_texts: frozenset[str] = frozenset()
        uses_unlabelled = any("unlabelled" in table for table in declarations.embeddings.values())
        if uses_unlabelled and corpus.test is not None:
            reserved_texts = frozenset(corpus.test["text"])
        return cls(
            corpus=corpus.drop_test_posts(),
            declarations=declarations,
            splits=splits,
            metric=Metric.from_classes(corpus.classes, metric),
            cache_directory=cache.directory if cache else None,
            cache_limit_gb=cache.limit_gb if cache else 0,
            reserved_texts=reserved_texts,
        )

    def open_cache(self) -> Cache | None:
        return Cache(self.cache_directory, self.cache_limit_gb) if self.cache_directory else None

    def make_validation_task(self, config: TrialConfig) -> Task:
        return Task(config, self.splits.validation, config["seed"])

    def make_fold_task(self, config: TrialConfig, fold: int, epochs: int | None) -> Task:
        """Return a task with a new seed, so that a trial's favourable seed does not carry over."""
        return Task(config, self.splits.folds[fold], derive_seed(config["seed"], fold), epochs)

    def make_refit_task(
        self, config: TrialConfig, epochs: int | None, train_indices: Array | None = None
    ) -> Task:
        """Return a task that trains on `train_indices`, by default all rows, and validates none."""
        if train_indices is None:
            train_indices = np.arange(len(self.corpus.train))
        return Task(config, Split(train_indices, train_indices[:0]), config["seed"], epochs)


class Evaluator:
    """Runs tasks in the current process, on `context.device`."""

    def __init__(self, context: TrainingContext) -> None:
        self.context = context
        self.corpus = context.corpus
        self.labels = context.corpus.labels
        self.components = context.declarations.components
        self.splits = context.splits
        self.cache = context.open_cache()
        self.posts = self.corpus.train.drop(columns=["label", "dev"])
        self._final_pipeline: tuple[Array, FeaturePipeline] | None = None

    def evaluate_tasks(self, tasks: Sequence[Task], fidelity: Fidelity) -> list[Evaluation]:
        """Train `tasks` with early stopping, and score each at its best epoch.

        The tasks must share a model family and a split, and at `Fidelity.LOW` a screening key.
        """
        split = tasks[0].split
        family = get_family(tasks[0].config, self.components)
        features = self.make_pipeline(split.train_indices)
        start_time = time.perf_counter()
        curves = family.validate_configs(
            features,
            [task.seeded_config for task in tasks],
            self.make_training_data(split.train_indices),
            split.validation_indices,
            fidelity,
        )
        seconds_per_task = (time.perf_counter() - start_time) / len(tasks)
        gold = self.labels[split.validation_indices]
        return [
            Evaluation(
                score=max(curve.scores),
                scores=self.context.metric.compute_scores(gold, curve.probabilities.argmax(1)),
                learning_curve=curve.scores,
                best_epoch=curve.best_epoch,
                probabilities=curve.probabilities,
                seconds=seconds_per_task,
                screened=fidelity is Fidelity.LOW,
            )
            for curve in curves
        ]

    def evaluate_config(self, config: TrialConfig) -> Evaluation:
        """Evaluate `config` on the validation split at full fidelity."""
        return self.evaluate_tasks([self.context.make_validation_task(config)], Fidelity.FULL)[0]

    def predict_each_epoch(self, task: Task) -> Array:
        """Return [epochs, validation rows, classes]. The validation labels are never read."""
        split = task.split
        return get_family(task.config, self.components).predict_each_epoch(
            self.make_pipeline(split.train_indices),
            task.seeded_config,
            self.make_training_data(split.train_indices),
            split.validation_indices,
            self.resolve_epochs(task.config, task.epochs),
        )

    def fit_task(self, task: Task) -> Arrays:
        """Train `task` on the final pipeline, and return the arrays that a saved model holds."""
        train_indices = task.split.train_indices
        return get_family(task.config, self.components).fit(
            self.get_final_pipeline(train_indices),
            task.seeded_config,
            self.make_training_data(train_indices),
            self.resolve_epochs(task.config, task.epochs),
        )

    def resolve_epochs(self, config: TrialConfig, epochs: int | None) -> int:
        """Return `epochs`, or if that is None the best epoch on the validation split."""
        if epochs:
            return epochs
        if get_family(config, self.components).get_max_epochs(config) == 1:
            return 1
        return self.evaluate_config(config).best_epoch

    def make_pipeline(self, train_indices: Array, final: bool = False) -> FeaturePipeline:
        """Return the features of all labelled posts, fitted on `train_indices`.

        A `final` pipeline is for a saved model, and also knows `context.test_posts`.
        """
        corpus = self.corpus
        reserved_texts = self.context.reserved_texts
        known_posts = self.posts
        added_posts = None
        if final:
            if self.context.test_posts is not None:
                known_posts = pd.concat([known_posts, self.context.test_posts], ignore_index=True)
            added_posts = known_posts[["author", "text"]][len(self.posts) :].to_numpy().tolist()
        training_posts = TrainingPosts(
            self.posts,
            train_indices,
            self.labels[train_indices],
            known_posts,
            reserved_texts,
            corpus.digest,
            compute_digest(corpus.digest, train_indices, sorted(reserved_texts), added_posts),
            final,
        )
        store = FeatureStore(
            self.components,
            corpus.interactions,
            corpus.stop_words,
            corpus.segment,
            self.cache,
            training_posts,
        )
        return FeaturePipeline(store, self.posts)

    def get_final_pipeline(self, train_indices: Array) -> FeaturePipeline:
        """Return a final pipeline, which consecutive calls with equal `train_indices` share."""
        if not (self._final_pipeline and np.array_equal(self._final_pipeline[0], train_indices)):
            self._final_pipeline = (train_indices, self.make_pipeline(train_indices, final=True))
        return self._final_pipeline[1]

    def release_final_pipeline(self) -> None:
        self._final_pipeline = None

    def make_training_data(self, train_indices: Array) -> TrainingData:
        return TrainingData(
            train_indices, self.labels, self._author_ids, self.context.metric, self.context.device
        )

    @cached_property
    def _author_ids(self) -> Array:
        return compute_group_ids(self.posts["author"], self.splits.duplicate_ids)
