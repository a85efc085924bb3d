"""The inputs that one config enables, in the forms that model families consume."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse as sp

from stance_sweep.core.arrays import Array
from stance_sweep.core.records import TrialConfig
from stance_sweep.features.block_reduction import BlockReducer
from stance_sweep.features.feature_groups import BlockInteraction, FeatureGroup
from stance_sweep.features.inputs.base import Input, SequenceInput, VectorInput
from stance_sweep.features.inputs.blocks import get_block
from stance_sweep.features.inputs.target import TARGET
from stance_sweep.features.pipeline import FeaturePipeline

if TYPE_CHECKING:
    from stance_sweep.features.tokens import Tokens


@dataclass(frozen=True)
class DesignMatrix:
    """The values of `inputs` for every post of `features`, each computed on first use.

    Saved weights depend on the order of the lists.
    """

    features: FeaturePipeline
    config: TrialConfig
    inputs: Sequence[Input]

    @property
    def post_count(self) -> int:
        return len(self.features.posts)

    @cached_property
    def blocks(self) -> list[sp.csc_array]:
        """The sparse columns of each block, in alphabetical order of the blocks."""
        return [get_block(self.features, name, self._clean) for name in self.config.blocks]

    @cached_property
    def groups(self) -> list[FeatureGroup]:
        return [
            group
            for input_ in self._vector_inputs
            for group in input_.get_feature_groups(self.features, self.config)
        ]

    @cached_property
    def block_interactions(self) -> list[BlockInteraction]:
        return [
            interaction
            for input_ in self._vector_inputs
            for interaction in input_.get_block_interactions(self.features, self.config)
        ]

    @cached_property
    def targets(self) -> Array:
        """The one-hot targets. There are no columns unless the model distinguishes targets."""
        if TARGET in self.inputs:
            return TARGET.get_one_hot(self.features)
        return np.zeros((self.post_count, 0), np.float32)

    @cached_property
    def sequences(self) -> list[Tokens]:
        return [
            input_.get_tokens(self.features, self.config)
            for input_ in self.inputs
            if isinstance(input_, SequenceInput)
        ]

    def stack_dense_groups(self) -> Array:
        """Return the dense `groups` as one [posts, columns] array."""
        matrices = (group.to_matrix() for group in self.groups if not group.is_sparse)
        return np.hstack([np.zeros((self.post_count, 0), np.float32), *matrices])

    def reduce_blocks(self, component_count: int, approximate: bool = False) -> Array:
        """Return the blocks' principal components. `approximate` is for low-fidelity trials."""
        reducer = BlockReducer(self.features, self._clean)
        reduce = reducer.compute_approximate_pca if approximate else reducer.compute_exact_pca
        return reduce(self.config.blocks, component_count)

    @property
    def _clean(self) -> bool:
        return self.config.get("clean", False)

    @property
    def _vector_inputs(self) -> list[VectorInput]:
        vector_inputs = [input_ for input_ in self.inputs if isinstance(input_, VectorInput)]
        return sorted(vector_inputs, key=lambda input_: input_.column_priority)
