"""The paper's network as a model family."""

import math
from collections.abc import Hashable, Sequence

import numpy as np

from stance_sweep.core.arrays import Array, Arrays
from stance_sweep.core.hyperparameter import Hyperparameter, make_enabled_predicate
from stance_sweep.core.records import Params, TrialConfig, list_enabled_blocks
from stance_sweep.features.dependencies import CorpusSize
from stance_sweep.features.inputs.base import SequenceInput, UpperBounds
from stance_sweep.features.pipeline import FeaturePipeline
from stance_sweep.features.tokens import Tokens
from stance_sweep.models.family import (
    WEIGHTING,
    Fidelity,
    LearningCurve,
    ModelFamily,
    TrainingData,
)
from stance_sweep.models.neural import screening
from stance_sweep.models.neural.encoders import Encoder
from stance_sweep.models.neural.layers import Network, NetworkInputs
from stance_sweep.models.neural.stored_keys import export_weights, load_weights
from stance_sweep.models.neural.training import Trainer, train_with_early_stopping

# Unit-norm author, sentence and target vectors are scaled to this norm.
VECTOR_NORM = 10.0
# Besides the sequence inputs' hyperparameters and the rates, these shape or train the encoders.
_ENCODER_HYPERPARAMETERS = ("encoder", "max_tokens", "clean", "batch_size")
# For time estimates, on one core.
_HEAD_MICROSECONDS_PER_POST = 15
_PCA_MICROSECONDS_PER_POST = 150
_TYPICAL_BEST_EPOCH = 5
# The LSTMs cost more than this. The convolutions are too small to saturate a GPU.
_GPU_THRESHOLD_MICROSECONDS_PER_TOKEN = 5


class NetworkFamily(ModelFamily):
    supported_inputs = (*ModelFamily.supported_inputs, SequenceInput)
    uses_gram_matrices = True

    def get_hyperparameters(self) -> dict[str, Hyperparameter]:
        has_sequences = make_enabled_predicate(*(input_.name for input_ in self._sequence_inputs))

        def has_blocks(params: Params) -> bool:
            return bool(list_enabled_blocks(params))

        return {
            "encoder": Hyperparameter("cnn2d", has_sequences, list(self.components.encoders)),
            "max_tokens": Hyperparameter(64, has_sequences, low=2, high=512),
            "frequency_pca": Hyperparameter(100, has_blocks, low=1, high=1024),
            "frequency_encoder": Hyperparameter("none", has_blocks, ["none", "cnn2d"]),
            "weighting": WEIGHTING,
            "epochs": Hyperparameter(12, low=1, high=1000),
            "patience": Hyperparameter(3, low=1, high=1000),
            "batch_size": Hyperparameter(32, low=1, high=4096),
            "learning_rate": Hyperparameter(0.001, low=1e-8, high=1e30),
            "weight_decay": Hyperparameter(0.0, high=100),
            "hidden": Hyperparameter(100, low=1, high=4096),
            "dropout": Hyperparameter(0.2, high=0.95),
        }

    def get_upper_bounds(self, training_row_count: int) -> UpperBounds:
        return {"frequency_pca": (training_row_count, "training rows")}

    def normalize_params(self, params: Params) -> Params:
        if "frequency_pca" not in params:
            return params
        blocks = self.components.blocks
        column_count = sum(
            blocks[name].most_columns or math.inf for name in list_enabled_blocks(params)
        )
        return {**params, "frequency_pca": min(params["frequency_pca"], column_count)}

    def estimate_seconds(
        self, config: TrialConfig, size: CorpusSize, epochs: int | None = None
    ) -> float:
        encoder_microseconds = self._estimate_microseconds_per_token(config) * size.word_count
        epoch_microseconds = encoder_microseconds + _HEAD_MICROSECONDS_PER_POST * size.post_count
        pca_microseconds = _PCA_MICROSECONDS_PER_POST * size.post_count if config.blocks else 0
        epoch_count = epochs or self.get_max_epochs(config, _TYPICAL_BEST_EPOCH)
        return (pca_microseconds + epoch_microseconds * epoch_count) / 1e6

    def get_max_epochs(self, config: TrialConfig, best_epoch: int | None = None) -> int:
        return min(config["epochs"], (best_epoch or math.inf) + config["patience"])

    def get_screening_key(self, config: TrialConfig) -> Hashable | None:
        if "encoder" not in config.params:
            return None
        names = [
            name
            for input_ in self._sequence_inputs
            for name in input_.get_hyperparameters(self.components)
        ]
        names += _ENCODER_HYPERPARAMETERS
        return (*map(config.get, names), *screening.round_branch_rates(config))

    def benefits_from_gpu(self, config: TrialConfig) -> bool:
        return self._estimate_microseconds_per_token(config) > _GPU_THRESHOLD_MICROSECONDS_PER_TOKEN

    def fit(
        self, features: FeaturePipeline, config: TrialConfig, training: TrainingData, epochs: int
    ) -> Arrays:
        trainer = self._build_trainer(features, config, training)
        for _ in range(epochs):
            trainer.run_epoch()
        return export_weights(trainer.network)

    def predict(
        self, features: FeaturePipeline, config: TrialConfig, state: Arrays, row_indices: Array
    ) -> Array:
        class_count = len(state["heads.0.output.bias"])
        network = self._build_network(features, config, class_count)
        load_weights(network, state)
        return network.predict_probabilities(row_indices)

    def predict_each_epoch(
        self,
        features: FeaturePipeline,
        config: TrialConfig,
        training: TrainingData,
        validation_indices: Array,
        epochs: int,
    ) -> Array:
        trainer = self._build_trainer(features, config, training)
        predictions = []
        for _ in range(epochs):
            trainer.run_epoch()
            predictions.append(trainer.network.predict_probabilities(validation_indices))
        return np.stack(predictions)

    def validate_configs(
        self,
        features: FeaturePipeline,
        configs: Sequence[TrialConfig],
        training: TrainingData,
        validation_indices: Array,
        fidelity: Fidelity = Fidelity.FULL,
    ) -> list[LearningCurve]:
        """At low fidelity, all `configs` must have the same screening key."""
        if fidelity is Fidelity.LOW and "encoder" in configs[0].params:
            return self._screen_configs(features, configs, training, validation_indices)
        return [
            self._validate_config(features, config, training, validation_indices)
            for config in configs
        ]

    def _validate_config(
        self,
        features: FeaturePipeline,
        config: TrialConfig,
        training: TrainingData,
        validation_indices: Array,
    ) -> LearningCurve:
        trainer = self._build_trainer(features, config, training)

        def run_epoch(_: int) -> Array:
            trainer.run_epoch()
            return trainer.network.predict_probabilities(validation_indices)

        return train_with_early_stopping(run_epoch, config, training, validation_indices)

    def _screen_configs(
        self,
        features: FeaturePipeline,
        configs: Sequence[TrialConfig],
        training: TrainingData,
        validation_indices: Array,
    ) -> list[LearningCurve]:
        """Train a head for each config. No result depends on the other configs or the cache."""
        sequences = self.get_design_matrix(features, configs[0]).sequences
        encoder = self.components.encoders[configs[0]["encoder"]]

        def get_activations(branch_config: TrialConfig, tokens: Tokens) -> Arrays:
            key = screening.compute_activations_key(
                branch_config, tokens, training, validation_indices
            )
            return features.store.get_or_compute(
                "activations",
                [key, self.components.code_digest],
                lambda: screening.compute_branch_activations(
                    branch_config, tokens, encoder, training, validation_indices
                ),
            )

        curves = []
        activations_by_fingerprint = {}
        for config in configs:
            branch_config = screening.make_branch_config(config)
            if (fingerprint := branch_config.fingerprint) not in activations_by_fingerprint:
                activations_by_fingerprint[fingerprint] = [
                    get_activations(branch_config, tokens) for tokens in sequences
                ]
            activations = activations_by_fingerprint[fingerprint]
            inputs = self._build_inputs(features, config, Fidelity.LOW)
            curves.append(
                screening.screen_head(config, inputs, activations, training, validation_indices)
            )
        return curves

    def _build_trainer(
        self, features: FeaturePipeline, config: TrialConfig, training: TrainingData
    ) -> Trainer:
        network = self._build_network(features, config, training.class_count, training.device)
        return Trainer(network, training)

    def _build_network(
        self, features: FeaturePipeline, config: TrialConfig, class_count: int, device: str = "cpu"
    ) -> Network:
        inputs = self._build_inputs(features, config, Fidelity.FULL)
        return Network(config, inputs, self._get_encoder(config), class_count, device)

    def _build_inputs(
        self, features: FeaturePipeline, config: TrialConfig, fidelity: Fidelity
    ) -> NetworkInputs:
        """At low fidelity, cached activations replace the sequences and the PCA is approximate."""
        design = self.get_design_matrix(features, config)
        is_screened = fidelity is Fidelity.LOW
        vectors = np.hstack([design.stack_dense_groups(), design.targets]) * VECTOR_NORM
        sequences = [] if is_screened else design.sequences
        if not config.blocks:
            return NetworkInputs(vectors, sequences)
        components = design.reduce_blocks(config["frequency_pca"], approximate=is_screened)
        return NetworkInputs(vectors, sequences, components)

    def _get_encoder(self, config: TrialConfig) -> Encoder | None:
        return self.components.encoders[config["encoder"]] if "encoder" in config.params else None

    def _estimate_microseconds_per_token(self, config: TrialConfig) -> float:
        if (encoder := self._get_encoder(config)) is None:
            return 0
        branch_count = sum(input_.is_enabled(config.params) for input_ in self._sequence_inputs)
        return branch_count * encoder.microseconds

    @property
    def _sequence_inputs(self) -> list[SequenceInput]:
        return self.components.get_inputs(SequenceInput)
