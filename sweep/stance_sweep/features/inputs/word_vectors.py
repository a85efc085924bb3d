"""Inputs with a vector for each token: word embeddings and word similarity vectors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from stance_sweep.core.hyperparameter import Hyperparameter, make_enabled_predicate
from stance_sweep.core.records import TrialConfig
from stance_sweep.features.components import FeatureComponents
from stance_sweep.features.dependencies import CorpusSize, Cost, FeatureDependency
from stance_sweep.features.inputs.base import SequenceInput, UpperBounds
from stance_sweep.features.pipeline import FeaturePipeline
from stance_sweep.features.sources import FileSource
from stance_sweep.features.token_embedder import TokenEmbedder

if TYPE_CHECKING:
    from stance_sweep.features.tokens import Tokens

_MAX_SIMILARITY_COMPONENTS = 1024


class WordEmbeddings(SequenceInput):
    name = "embedding"
    source_hyperparameter = "embedding"
    ablation_name = "word branch"
    description = "token vectors from {embedding} through {encoder}"
    covering_groups = (("embedding", "clean", "max_tokens"),)

    def create_switch(self, components: FeatureComponents) -> Hyperparameter:
        return Hyperparameter("none", choices=["none", *components.sources])

    def get_dependencies(self, config: TrialConfig) -> list[FeatureDependency]:
        return [WordVectorDependency(config[self.name], config["clean"], config["max_tokens"])]

    def get_tokens(self, features: FeaturePipeline, config: TrialConfig) -> Tokens:
        embedder = TokenEmbedder(features, config[self.name], config["clean"])
        return embedder.embed_words(config["max_tokens"])


class SimilarityVectors(SequenceInput):
    """Each token's cosine similarities to the training vocabulary."""

    name = "similarity"
    source_hyperparameter = "similarity_source"
    ablation_name = "similarity branch"
    description = "word similarity vectors from {similarity_source} through {encoder}"
    covering_groups = (("similarity", "similarity_source", "clean"),)

    def create_switch(self, components: FeatureComponents) -> Hyperparameter:
        return Hyperparameter("none", choices=["none", "pca", "raw"])

    def get_hyperparameters(self, components: FeatureComponents) -> dict[str, Hyperparameter]:
        static_sources = [name for name in components.sources if name not in components.pretrained]
        return {
            self.name: self.create_switch(components),
            "similarity_source": Hyperparameter(
                "word2vec300", make_enabled_predicate(self.name), static_sources
            ),
            "similarity_pca": Hyperparameter(
                100,
                lambda params: params[self.name] == "pca",
                low=1,
                high=_MAX_SIMILARITY_COMPONENTS,
            ),
        }

    def get_upper_bounds(
        self, components: FeatureComponents, get_values: Callable[[str], tuple]
    ) -> UpperBounds:
        sources = [components.sources[name] for name in get_values("similarity_source")]
        sizes = [getattr(source, "size", None) or _MAX_SIMILARITY_COMPONENTS for source in sources]
        return {"similarity_pca": (min(sizes), "dimensions in its word vectors")}

    def get_dependencies(self, config: TrialConfig) -> list[FeatureDependency]:
        source_name = config["similarity_source"]
        return [WordVectorDependency(source_name, config["clean"], config["max_tokens"])]

    def get_tokens(self, features: FeaturePipeline, config: TrialConfig) -> Tokens:
        embedder = TokenEmbedder(features, config["similarity_source"], config["clean"])
        return embedder.embed_similarities(config.get("similarity_pca"), config["max_tokens"])


@dataclass(frozen=True)
class WordVectorDependency(FeatureDependency):
    source_name: str
    clean: bool
    max_tokens: int

    priority = 3

    def __str__(self) -> str:
        return self.source_name

    def build_feature(self, features: FeaturePipeline) -> str | None:
        embedder = TokenEmbedder(features, self.source_name, self.clean)
        embedder.embed_words(self.max_tokens)
        if not isinstance(embedder.source, FileSource):
            return None
        tokens = "cleaned tokens" if self.clean else "tokens"
        return f"{self.source_name} has vectors for {embedder.compute_coverage():.0%} of {tokens}."

    def estimate_cost(self, size: CorpusSize, components: FeatureComponents) -> Cost:
        return Cost(per_split=min(size.word_count, 70_000) / 40_000)
