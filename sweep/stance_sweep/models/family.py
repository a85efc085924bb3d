"""The declaration of a model family. Validation, preparation and costs are derived from it."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from stance_sweep.core.arrays import Array, Arrays
from stance_sweep.core.hyperparameter import Hyperparameter
from stance_sweep.core.metrics import Metric
from stance_sweep.core.records import Params, TrialConfig
from stance_sweep.features.dependencies import CorpusSize, FeatureDependency
from stance_sweep.features.design_matrix import DesignMatrix
from stance_sweep.features.inputs.base import Input, UpperBounds, VectorInput
from stance_sweep.features.inputs.blocks import BlockDependency, BlockInput, GramDependency
from stance_sweep.features.inputs.target import TargetInput
from stance_sweep.features.pipeline import FeaturePipeline
from stance_sweep.models.components import Components

# The initial logit of a class without training rows, so that it is never predicted.
ABSENT_CLASS_LOGIT = -1e4
# For the families that call `TrainingData.compute_sample_weights`.
WEIGHTING = Hyperparameter("none", choices=["none", "class", "author"])
# Posts are sorted by length within buckets of this many batches, which reduces padding.
_BATCHES_PER_BUCKET = 16


class DivergedError(ArithmeticError):
    pass


class Fidelity(Enum):
    """`LOW` lets configs with one screening key share work, which makes scores approximate."""

    LOW = auto()
    FULL = auto()


@dataclass(frozen=True)
class TrainingData:
    """The training rows. `row_indices` index `labels` and `authors`, which cover all posts."""

    row_indices: Array
    labels: Array
    authors: Array
    metric: Metric
    device: str = "cpu"

    @property
    def class_count(self) -> int:
        return len(self.metric.classes)

    def compute_sample_weights(self, config: TrialConfig) -> Array:
        """Return a weight for each post under `config`, with mean 1 over `row_indices`."""
        if config["weighting"] == "none":
            return np.ones(len(self.labels))
        by_class = config["weighting"] == "class"
        group_ids = self.labels if by_class else self.authors
        counts = np.bincount(group_ids[self.row_indices], minlength=group_ids.max() + 1).clip(1)
        # Full balancing of authors would discard most of a prolific author's text.
        weights = counts[group_ids] ** (-1.0 if by_class else -0.5)
        return weights / weights[self.row_indices].mean()

    def sample_batches(
        self, batch_size: int, rng: np.random.Generator, lengths: Array | None
    ) -> list[Array]:
        """Return one epoch's batches of row indices, bucketed by the posts' `lengths` if given."""
        row_indices = rng.permutation(self.row_indices)
        if lengths is not None:
            bucket_ids = np.arange(len(row_indices)) // (batch_size * _BATCHES_PER_BUCKET)
            row_indices = row_indices[np.lexsort((lengths[row_indices], bucket_ids))]
        batches = np.split(row_indices, range(batch_size, len(row_indices), batch_size))
        return [batches[index] for index in rng.permutation(len(batches))]


@dataclass
class LearningCurve:
    """A model's validation score after each epoch, and its probabilities at the best epoch."""

    scores: list[float] = field(default_factory=list)
    best_epoch: int = 0
    probabilities: Array = field(default_factory=lambda: np.empty(0))
    last_one_class_epoch: int = 0

    def record_epoch(self, metric: Metric, gold: Array, probabilities: Array) -> None:
        predicted_labels = probabilities.argmax(1)
        score = metric(gold, predicted_labels)
        if score > max(self.scores, default=-1):
            self.best_epoch = len(self.scores) + 1
            self.probabilities = probabilities
        self.scores.append(score)
        if not np.ptp(predicted_labels):
            self.last_one_class_epoch = len(self.scores)


class ModelFamily(ABC):
    """A kind of model. One that fits in a single step needs only the abstract methods."""

    # An input's hyperparameters apply only under the families that support its type.
    supported_inputs: tuple[type[Input], ...] = (BlockInput, VectorInput, TargetInput)
    # The inputs that a space must enable for this family, each with an example value.
    required_inputs: Mapping[str, str] = {}
    # Whether the family reduces the blocks by PCA, for which their Gram matrices are prepared.
    uses_gram_matrices: bool = False

    def __init__(self, components: Components) -> None:
        self.components = components

    @abstractmethod
    def get_hyperparameters(self) -> dict[str, Hyperparameter]:
        """Return the family's hyperparameters, in sampling order. They follow its inputs'."""

    @abstractmethod
    def estimate_seconds(
        self, config: TrialConfig, size: CorpusSize, epochs: int | None = None
    ) -> float:
        """Return the time to train `config` once on one core, with the features cached."""

    @abstractmethod
    def fit(
        self, features: FeaturePipeline, config: TrialConfig, training: TrainingData, epochs: int
    ) -> Arrays:
        """Train `config` and return the state that `predict` needs and a saved model holds."""

    @abstractmethod
    def predict(
        self, features: FeaturePipeline, config: TrialConfig, state: Arrays, row_indices: Array
    ) -> Array:
        """Return the probabilities of the posts at `row_indices`, as [rows, classes]."""

    def get_design_matrix(self, features: FeaturePipeline, config: TrialConfig) -> DesignMatrix:
        return DesignMatrix(features, config, self.components.get_enabled_inputs(config.params))

    def get_vector_inputs(self, config: TrialConfig) -> list[VectorInput]:
        inputs = self.components.get_enabled_inputs(config.params)
        return [input_ for input_ in inputs if isinstance(input_, VectorInput)]

    def get_dependencies(self, config: TrialConfig) -> list[FeatureDependency]:
        """Return the cached features that training `config` needs."""
        return [
            GramDependency(dependency.block_name, dependency.clean)
            if self.uses_gram_matrices and isinstance(dependency, BlockDependency)
            else dependency
            for input_ in self.components.get_enabled_inputs(config.params)
            for dependency in input_.get_dependencies(config)
        ]

    def get_upper_bounds(self, training_row_count: int) -> UpperBounds:
        """Return the limits that `training_row_count` sets on the family's hyperparameters."""
        return {}

    def normalize_params(self, params: Params) -> Params:
        """Return a value that is equal for `params` that give the same model."""
        return params

    def get_max_epochs(self, config: TrialConfig, best_epoch: int | None = None) -> int:
        """Return the maximum epoch count to train, given one run's `best_epoch` if it is known."""
        return 1

    def get_screening_key(self, config: TrialConfig) -> Hashable | None:
        """Return a key that is equal for configs that share work at low fidelity, or None."""
        return None

    def benefits_from_gpu(self, config: TrialConfig) -> bool:
        return False

    def predict_each_epoch(
        self,
        features: FeaturePipeline,
        config: TrialConfig,
        training: TrainingData,
        validation_indices: Array,
        epochs: int,
    ) -> Array:
        """Train `config` and return its probabilities as [epochs, validation rows, classes]."""
        state = self.fit(features, config, training, 1)
        return self.predict(features, config, state, validation_indices)[None]

    def validate_configs(
        self,
        features: FeaturePipeline,
        configs: Sequence[TrialConfig],
        training: TrainingData,
        validation_indices: Array,
        fidelity: Fidelity,
    ) -> list[LearningCurve]:
        """Train each of `configs`, and return its scores on `validation_indices` by epoch."""
        gold = training.labels[validation_indices]
        curves = [LearningCurve() for _ in configs]
        for config, curve in zip(configs, curves, strict=True):
            epochs = self.get_max_epochs(config)
            for probabilities in self.predict_each_epoch(
                features, config, training, validation_indices, epochs
            ):
                curve.record_epoch(training.metric, gold, probabilities)
        return curves
