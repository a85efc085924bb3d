"""A Hugging Face encoder, fine-tuned on the post and its target."""

from collections.abc import Iterator, Mapping

import numpy as np
import torch
import torch.nn.functional as F

from stance_sweep.core.arrays import Array, Arrays, extract_prefix
from stance_sweep.core.hyperparameter import Hyperparameter
from stance_sweep.core.records import TrialConfig
from stance_sweep.features.dependencies import CorpusSize
from stance_sweep.features.inputs.pretrained import BACKBONE, BackboneInput
from stance_sweep.features.inputs.target import TargetInput
from stance_sweep.features.pipeline import FeaturePipeline
from stance_sweep.models.family import (
    ABSENT_CLASS_LOGIT,
    WEIGHTING,
    DivergedError,
    ModelFamily,
    TrainingData,
)
from stance_sweep.models.finetuning.top_layers import EncodedPosts, TopLayers, compute_logits

BATCH_SIZE = 16
HEAD_LEARNING_RATE = 1e-3
WARMUP_FRACTION = 0.06
_LOADING_SECONDS = 5


class FineTuningFamily(ModelFamily):
    supported_inputs = (TargetInput, BackboneInput)
    required_inputs: Mapping[str, str] = {BACKBONE.name: "mdeberta"}

    def get_hyperparameters(self) -> dict[str, Hyperparameter]:
        return {
            "tuning_rate": Hyperparameter(3e-4, low=1e-8, high=1),
            "tuning_epochs": Hyperparameter(2, low=1, high=100),
            "weighting": WEIGHTING,
        }

    def estimate_seconds(
        self, config: TrialConfig, size: CorpusSize, epochs: int | None = None
    ) -> float:
        source = self.components.pretrained[config["backbone"]]
        relative_cost = min(config["tuned_layers"] / source.layers, 1) * source.relative_cost
        # Training costs 3 forward passes, on the 4/5 of the posts that are in a training fold.
        epoch_seconds = 2.4 * relative_cost * size.estimate_encoding_seconds(with_targets=True)
        return _LOADING_SECONDS + epoch_seconds * (epochs or config["tuning_epochs"])

    def get_max_epochs(self, config: TrialConfig, best_epoch: int | None = None) -> int:
        return config["tuning_epochs"]

    def benefits_from_gpu(self, config: TrialConfig) -> bool:
        return True

    def fit(
        self, features: FeaturePipeline, config: TrialConfig, training: TrainingData, epochs: int
    ) -> Arrays:
        posts = BACKBONE.get_activations(features, config)
        *_, model = self._train_epochs(posts, config, training, epochs)
        return model.export_weights()

    def predict(
        self, features: FeaturePipeline, config: TrialConfig, state: Arrays, row_indices: Array
    ) -> Array:
        tuned_weights = extract_prefix("network", state)
        posts = BACKBONE.get_tuned_outputs(features, config, row_indices, tuned_weights)
        vectors = torch.from_numpy(np.stack([post.vectors for post in posts])).float()
        weight = torch.tensor(state["head.weight"])
        bias = torch.tensor(state["head.bias"])
        return compute_logits(vectors, weight, bias).softmax(1).numpy()

    def predict_each_epoch(
        self,
        features: FeaturePipeline,
        config: TrialConfig,
        training: TrainingData,
        validation_indices: Array,
        epochs: int,
    ) -> Array:
        posts = BACKBONE.get_activations(features, config)
        validation_posts = [posts[index] for index in validation_indices]
        models = self._train_epochs(posts, config, training, epochs)
        return np.stack([_predict_probabilities(model, validation_posts) for model in models])

    def _train_epochs(
        self, posts: EncodedPosts, config: TrialConfig, training: TrainingData, epoch_count: int
    ) -> Iterator[TopLayers]:
        """Yield the same model after each of `epoch_count` epochs.

        The learning rate schedule spans `tuning_epochs`, even if `epoch_count` is smaller.
        """
        source = self.components.pretrained[config["backbone"]]
        device = training.device
        train_labels = training.labels[training.row_indices]
        is_class_present = np.isin(np.arange(training.class_count), train_labels)
        initial_bias = np.where(is_class_present, 0, ABSENT_CLASS_LOGIT).astype(np.float32)
        model = TopLayers(source, config["tuned_layers"], initial_bias, device)
        tuned_weights = [weight for weight in model.network.parameters() if weight.requires_grad]
        groups: list[dict] = [
            {"params": tuned_weights},
            {"params": [model.head_weight, model.head_bias], "lr": HEAD_LEARNING_RATE},
        ]
        optimizer = torch.optim.AdamW(groups, config["tuning_rate"], weight_decay=0, fused=True)
        step_count = config["tuning_epochs"] * -(-len(training.row_indices) // BATCH_SIZE)
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer,
            lambda step: min((step + 1) / (WARMUP_FRACTION * step_count), 1 - step / step_count),
        )
        gold = torch.tensor(training.labels, device=device)
        sample_weights = torch.tensor(
            training.compute_sample_weights(config), dtype=torch.float32, device=device
        )
        lengths = np.array([len(subwords) for subwords, _ in posts])
        rng = np.random.default_rng(config["seed"])
        for _ in range(epoch_count):
            for row_indices in training.sample_batches(BATCH_SIZE, rng, lengths):
                logits = model([posts[index] for index in row_indices])
                losses = F.cross_entropy(logits, gold[row_indices], reduction="none")
                loss = losses @ sample_weights[row_indices] / BATCH_SIZE
                if not loss.isfinite():
                    raise DivergedError(
                        "the loss became NaN; try a lower tuning_rate than "
                        f"{config['tuning_rate']:g}"
                    )
                loss.backward()
                torch.nn.utils.clip_grad_norm_(tuned_weights, 1)
                optimizer.step()
                optimizer.zero_grad()
                scheduler.step()
            yield model


@torch.no_grad()
def _predict_probabilities(model: TopLayers, posts: EncodedPosts) -> Array:
    order = np.argsort([len(subwords) for subwords, _ in posts], kind="stable")
    batches = np.split(order, range(BATCH_SIZE, len(order), BATCH_SIZE))
    logits = torch.cat([model([posts[index] for index in indices]) for indices in batches])
    return logits.softmax(1).cpu().numpy()[order.argsort()]
