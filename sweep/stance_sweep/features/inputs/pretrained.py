"""Inputs from a Hugging Face encoder: frozen vectors of a post, or activations to fine-tune on."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stance_sweep.core.arrays import Array, Arrays, normalize_rows, pack_json, unpack_json
from stance_sweep.core.hyperparameter import Hyperparameter
from stance_sweep.core.records import Params, TrialConfig, Value
from stance_sweep.data.corpus import Corpus
from stance_sweep.features.components import FeatureComponents
from stance_sweep.features.dependencies import CorpusSize, Cost, FeatureDependency
from stance_sweep.features.encoding_cache import EncodedPost, build_text_pairs, encode_pairs
from stance_sweep.features.feature_groups import FeatureGroup
from stance_sweep.features.inputs.base import WEIGHT, Input, VectorInput, is_column_empty
from stance_sweep.features.pipeline import FeaturePipeline
from stance_sweep.features.profiles import fit_principal_components
from stance_sweep.features.sources import HYPOTHESIS_TEMPLATES, PoolingSpec

# This many principal components score as well as all dimensions, and a sample suffices to fit them.
PAIR_COMPONENT_COUNT = 384
_MAX_PCA_POSTS = 4000
_PROJECTION_CHUNK_SIZE = 2000
_HYPOTHESIS = Hyperparameter("topic", choices=list(HYPOTHESIS_TEMPLATES))


@dataclass(frozen=True)
class EncodingDependency(FeatureDependency):
    """The output of the encoder `source_name`. With a `hypothesis`, it reads the target too."""

    source_name: str
    pooling: PoolingSpec
    hypothesis: str | None = None

    priority = 0
    is_encoding = True

    def __str__(self) -> str:
        return self.source_name

    def build_feature(self, features: FeaturePipeline) -> None:
        self.encode_posts(features)

    def estimate_cost(self, size: CorpusSize, components: FeatureComponents) -> Cost:
        relative_cost = components.pretrained[self.source_name].relative_cost
        return Cost(fixed=relative_cost * size.estimate_encoding_seconds(bool(self.hypothesis)))

    def encode_posts(
        self,
        features: FeaturePipeline,
        row_indices: Array | slice = slice(None),
        tuned_weights: Arrays | None = None,
    ) -> list[EncodedPost]:
        posts = _fill_default_target(features) if self.hypothesis else features.posts
        pairs = build_text_pairs(posts.iloc[row_indices], self.hypothesis)
        return encode_pairs(features.store, self.source_name, self.pooling, pairs, tuned_weights)


class EncoderInput(Input):
    """An input whose hyperparameter `name` selects a pretrained encoder."""

    disabled_value: Value = "none"

    def create_switch(self, components: FeatureComponents) -> Hyperparameter:
        return Hyperparameter("none", choices=["none", *components.pretrained])


class TextPairInput(EncoderInput):
    """An encoder's input of a post and a hypothesis about its target."""

    def get_dataset_defaults(self, corpus: Corpus) -> Params:
        return {"hypothesis": "claim"} if corpus.has_claim_targets else {}

    def find_missing_columns(self, features: FeaturePipeline) -> list[str]:
        had_targets = unpack_json(_get_topic_state(features)["any"])
        is_empty = is_column_empty(_fill_default_target(features), "target")
        return ["target"] if had_targets and is_empty else []


class FrozenEncoderInput(EncoderInput, VectorInput):
    """One vector for each post from an encoder that is not trained."""

    column_priority = 1


class SentenceVectors(FrozenEncoderInput):
    name = "sentence"
    hyperparameters: Mapping[str, Hyperparameter] = {"sentence_weight": WEIGHT}
    ablation_name = "sentence vector"
    description = "frozen sentence vectors from {sentence}"
    covering_groups = (("sentence",),)
    # The encodings are cached instead: all splits share them.
    is_cached = False

    def get_dependencies(self, config: TrialConfig) -> list[FeatureDependency]:
        return [EncodingDependency(config[self.name], PoolingSpec("sentence"))]

    def get_state_name(self, source_name: str) -> str:
        return f"sentences {source_name}"

    def fit(self, features: FeaturePipeline, source_name: str) -> Arrays:
        encoded = self._encode_posts(features, source_name)
        vectors = _stack_vectors([encoded[index] for index in features.training.row_indices])
        return {"mean": normalize_rows(vectors).mean(0)}

    def transform(self, features: FeaturePipeline, state: Arrays, source_name: str) -> Array:
        """Return unit vectors, centred on the training posts."""
        vectors = normalize_rows(_stack_vectors(self._encode_posts(features, source_name)))
        return normalize_rows(vectors - state["mean"])

    def get_feature_groups(
        self, features: FeaturePipeline, config: TrialConfig
    ) -> list[FeatureGroup]:
        values = self.fit_transform(features, source_name=config[self.name])["values"]
        return [FeatureGroup.from_post_values(values, config["sentence_weight"])]

    def _encode_posts(self, features: FeaturePipeline, source_name: str) -> list[EncodedPost]:
        encoding = EncodingDependency(source_name, PoolingSpec("sentence"))
        return features.memoize_result(encoding, lambda: encoding.encode_posts(features))


class PairVectors(TextPairInput, FrozenEncoderInput):
    """The principal components of an entailment model's standardised hidden states."""

    name = "pair"
    hyperparameters: Mapping[str, Hyperparameter] = {
        "pair_weight": WEIGHT,
        "hypothesis": _HYPOTHESIS,
    }
    required_column = "target"
    ablation_name = "pair encoder"
    description = "the post and its target together through the frozen entailment encoder {pair}"
    covering_groups = (("pair", "hypothesis"),)
    relative_dense_size = 1

    def get_dependencies(self, config: TrialConfig) -> list[FeatureDependency]:
        source_name = config[self.name]
        return [
            EncodingDependency(source_name, PoolingSpec("pair"), config["hypothesis"]),
            PairProjectionDependency(source_name, config["hypothesis"]),
        ]

    def get_state_name(self, source_name: str, hypothesis: str) -> str:
        return f"pairs {source_name} {hypothesis}"

    def get_cache_key(self, features: FeaturePipeline, source_name: str, hypothesis: str) -> list:
        source = features.components.pretrained[source_name]
        return [self.version, source.model, source.key, hypothesis]

    def fit(self, features: FeaturePipeline, source_name: str, hypothesis: str) -> Arrays:
        encoded = self._encode_posts(features, source_name, hypothesis)
        row_indices = np.random.default_rng(0).permutation(features.training.row_indices)
        vectors = _stack_vectors([encoded[index] for index in row_indices[:_MAX_PCA_POSTS]])
        deviations = np.where(np.ptp(vectors, 0), vectors.std(0), np.inf)
        scaling = {"mean": vectors.mean(0), "spread": deviations}
        components = fit_principal_components(
            _standardize_vectors(vectors, scaling), PAIR_COMPONENT_COUNT
        )
        return scaling | {"axes": components}

    def transform(
        self, features: FeaturePipeline, state: Arrays, source_name: str, hypothesis: str
    ) -> Array:
        encoded = self._encode_posts(features, source_name, hypothesis)
        starts = range(0, len(encoded), _PROJECTION_CHUNK_SIZE)
        chunks = (
            _stack_vectors(encoded[start : start + _PROJECTION_CHUNK_SIZE]) for start in starts
        )
        return np.concatenate(
            [_standardize_vectors(chunk, state) @ state["axes"] for chunk in chunks]
        )

    def get_feature_groups(
        self, features: FeaturePipeline, config: TrialConfig
    ) -> list[FeatureGroup]:
        # Also when the vectors are cached: a saved model needs this state.
        _get_topic_state(features)
        params = {"source_name": config[self.name], "hypothesis": config["hypothesis"]}
        values = self.fit_transform(features, **params)["values"]
        group = FeatureGroup.from_post_values(values, config["pair_weight"])
        return [group._replace(is_target_aware=True)]

    def _encode_posts(
        self, features: FeaturePipeline, source_name: str, hypothesis: str
    ) -> list[EncodedPost]:
        encoding = EncodingDependency(source_name, PoolingSpec("pair"), hypothesis)
        return encoding.encode_posts(features)


PAIR_VECTORS = PairVectors()


@dataclass(frozen=True)
class PairProjectionDependency(FeatureDependency):
    source_name: str
    hypothesis: str

    priority = 2

    def __str__(self) -> str:
        return self.source_name

    def build_feature(self, features: FeaturePipeline) -> None:
        PAIR_VECTORS.fit_transform(
            features, source_name=self.source_name, hypothesis=self.hypothesis
        )

    def estimate_cost(self, size: CorpusSize, components: FeatureComponents) -> Cost:
        fit_seconds = min(size.post_count, _MAX_PCA_POSTS) / 1500
        return Cost(per_split=fit_seconds + size.post_count / 10_000)


class BackboneInput(TextPairInput):
    """An encoder's activations below the layers that a family fine-tunes."""

    name = "backbone"
    description = "the post and any target as text"
    covering_groups = (("backbone", "tuned_layers", "hypothesis"),)

    def get_hyperparameters(self, components: FeatureComponents) -> dict[str, Hyperparameter]:
        """These apply even without an encoder: `hypothesis` is sampled before `backbone`."""
        return {
            self.name: self.create_switch(components),
            "tuned_layers": Hyperparameter(2, low=1, high=100),
            "hypothesis": _HYPOTHESIS,
        }

    def get_dependencies(self, config: TrialConfig) -> list[FeatureDependency]:
        return [self._get_frozen_encoding(config)]

    def get_activations(self, features: FeaturePipeline, config: TrialConfig) -> list[EncodedPost]:
        """Return every post's hidden states below the tuned layers."""
        return self._get_frozen_encoding(config).encode_posts(features)

    def get_tuned_outputs(
        self,
        features: FeaturePipeline,
        config: TrialConfig,
        row_indices: Array,
        tuned_weights: Arrays,
    ) -> list[EncodedPost]:
        """Return the pooled top layer for `row_indices`, from the encoder with `tuned_weights`."""
        encoding = EncodingDependency(config[self.name], PoolingSpec("top"), config["hypothesis"])
        return encoding.encode_posts(features, row_indices, tuned_weights)

    def _get_frozen_encoding(self, config: TrialConfig) -> EncodingDependency:
        pooling = PoolingSpec("tokens", skipped_layers=config["tuned_layers"])
        return EncodingDependency(config[self.name], pooling, config["hypothesis"])


BACKBONE = BackboneInput()


def _get_topic_state(features: FeaturePipeline) -> Arrays:
    """Return the labelled posts' only target (or "") as `name`, and whether they had `any`."""

    def fit_state() -> Arrays:
        targets = features.training.posts["target"].unique()
        topic = targets[0] if len(targets) == 1 else ""
        return {"name": pack_json(topic), "any": pack_json(any(targets))}

    return features.store.get_or_fit("topic", fit_state)


def _fill_default_target(features: FeaturePipeline) -> pd.DataFrame:
    """Return the posts, with empty targets replaced if training had exactly one target."""
    topic = unpack_json(_get_topic_state(features)["name"])
    return features.posts.assign(target=features.posts["target"].replace("", topic))


def _stack_vectors(encoded: list[EncodedPost]) -> Array:
    return np.stack([post.vectors.ravel() for post in encoded], dtype=np.float32)


def _standardize_vectors(vectors: Array, scaling: Arrays) -> Array:
    return normalize_rows((vectors - scaling["mean"]) / scaling["spread"])
