"""Feature blocks as inputs: each entry of `BLOCKS` is enabled by the hyperparameter use_NAME."""

from dataclasses import dataclass
from functools import partial

import pandas as pd
import scipy.sparse as sp

from stance_sweep.core.arrays import Array, Arrays, extract_prefix
from stance_sweep.core.records import TrialConfig
from stance_sweep.data.corpus import RELATIONS
from stance_sweep.features import pca
from stance_sweep.features.blocks import Block, fit_block, transform_block, unpack_sparse
from stance_sweep.features.components import FeatureComponents
from stance_sweep.features.dependencies import CorpusSize, Cost, FeatureDependency
from stance_sweep.features.inputs.author_vectors import (
    GRAPH_FALLBACK,
    find_communities,
    fit_communities,
)
from stance_sweep.features.inputs.base import Transformer
from stance_sweep.features.pipeline import FeaturePipeline
from stance_sweep.features.store import CacheScope

BLOCK_PREFIX = "use_"


class BlockInput(Transformer):
    disabled_value = False
    ablation_name = "blocks"

    def __init__(self, block_name: str, block: Block) -> None:
        self.block_name = block_name
        self.block = block
        self.name = BLOCK_PREFIX + block_name
        self.version = block.version
        self.required_column = block.needs
        self.uses_tokenizer = block.reads_words
        self.references = dict(block.references)
        if block.needs in ("graph", *RELATIONS):
            self.modality = "graph"
            self.fallback = GRAPH_FALLBACK
        elif block.needs:
            self.modality = "details"

    @property
    def description(self) -> str:
        return self.block.description or f"the post's {self.block_name.replace('_', ' ')}"

    def get_dependencies(self, config: TrialConfig) -> list[FeatureDependency]:
        return [BlockDependency(self.block_name, **self.get_params(config.get("clean", False)))]

    def get_params(self, clean: bool) -> dict[str, bool]:
        """Return the parameters of `fit` and `transform`. `clean` affects only tokenised text."""
        return {"clean": self.uses_tokenizer and clean}

    def get_state_name(self, clean: bool) -> str:
        return f"block {self.block_name} {clean}"

    def fit(self, features: FeaturePipeline, clean: bool) -> Arrays:
        counts = self._measure_posts(features, clean)
        return fit_block(self.block, counts, features.training.row_indices)

    def transform(self, features: FeaturePipeline, state: Arrays, clean: bool) -> Arrays:
        return transform_block(self.block, state, self._measure_posts(features, clean))

    def get_matrix(self, features: FeaturePipeline, clean: bool) -> sp.csc_array:
        """Return the block's scaled columns for every post."""
        if self.block.needs in RELATIONS:
            # Also when the block is cached: a saved model needs the communities.
            fit_communities(features, self.block.needs)
        return unpack_sparse(self.fit_transform(features, **self.get_params(clean)))

    def get_training_rows(self, features: FeaturePipeline, clean: bool) -> sp.csc_array:
        """Return the matrix's training rows. Models of formats 1 and 2 have them as state."""
        params = self.get_params(clean)
        state_name = self.get_state_name(**params)
        if training := features.store.training_posts:
            return features.memoize_result(
                ("rows", state_name),
                lambda: self.get_matrix(features, clean)[training.row_indices],
            )
        arrays = extract_prefix("rows", self.get_state(features, **params))
        return unpack_sparse(arrays or features.store.state[f"rows {state_name}"])

    def get_training_block(self, features: FeaturePipeline, clean: bool) -> pca.TrainingBlock:
        """Return the training rows for PCA, with their cached Gram matrix where that is faster."""
        rows = self.get_training_rows(features, clean)
        if not pca.should_cache_gram(rows):
            return pca.TrainingBlock(rows)
        key = self.get_cache_key(features, **self.get_params(clean))
        arrays = features.get_or_compute("gram", key, lambda: {"gram": pca.compute_gram(rows)})
        return pca.TrainingBlock(rows, arrays["gram"])

    def _measure_posts(self, features: FeaturePipeline, clean: bool) -> Arrays:
        is_training = features.store.training_posts is not None
        measure = partial(self.block.measure_posts, _BlockPosts(features, clean), is_training)
        key = self.get_cache_key(features, clean=clean)
        # Communities, for example, depend on the split through the known authors.
        scope: CacheScope = "split" if self.block.needs else "corpus"
        return features.get_or_compute("counts", key, measure, scope)


def get_block(features: FeaturePipeline, name: str, clean: bool = False) -> sp.csc_array:
    """Return the scaled columns of the block `name` for every post of `features`."""
    return BlockInput(name, features.components.blocks[name]).get_matrix(features, clean)


@dataclass(frozen=True)
class BlockDependency(FeatureDependency):
    block_name: str
    clean: bool

    priority = 5

    def __str__(self) -> str:
        return self.block_name

    def build_feature(self, features: FeaturePipeline) -> None:
        get_block(features, self.block_name, self.clean)

    def estimate_cost(self, size: CorpusSize, components: FeatureComponents) -> Cost:
        words_per_second = 250_000 if "grams" in self.block_name else 1_500_000
        seconds = size.word_count / words_per_second
        return Cost(fixed=4 * seconds, per_split=seconds)


@dataclass(frozen=True)
class GramDependency(BlockDependency):
    """A block and the Gram matrix of its training rows."""

    priority = 4

    def build_feature(self, features: FeaturePipeline) -> None:
        block = features.components.blocks[self.block_name]
        BlockInput(self.block_name, block).get_training_block(features, self.clean)


@dataclass(frozen=True)
class _BlockPosts:
    """The implementation of `features.blocks.Posts`."""

    features: FeaturePipeline
    clean: bool

    @property
    def table(self) -> pd.DataFrame:
        return self.features.posts

    def words(self) -> list[list[str]]:
        store = self.features.store
        return [store.tokenize_text(text.lower(), self.clean) for text in self.table["text"]]

    def communities(self, relation: str) -> Array:
        return find_communities(self.features, relation)
