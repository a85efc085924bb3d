"""The built-in inputs. A space's plugins register theirs in a copy."""

from collections.abc import Iterable, Mapping

from stance_sweep.core.registry import Registry
from stance_sweep.features.blocks import BLOCKS, Block
from stance_sweep.features.inputs.author_vectors import AUTHOR_VECTORS
from stance_sweep.features.inputs.base import Input
from stance_sweep.features.inputs.blocks import BLOCK_PREFIX, BlockInput
from stance_sweep.features.inputs.neighbours import (
    ACCOUNTS,
    AccountComponents,
    IsolatedAuthorText,
    NeighbourLabels,
)
from stance_sweep.features.inputs.other_posts import OTHER_POSTS, OtherPostComponents, PostCount
from stance_sweep.features.inputs.post_date import PostDate
from stance_sweep.features.inputs.pretrained import BACKBONE, PAIR_VECTORS, SentenceVectors
from stance_sweep.features.inputs.target import TARGET
from stance_sweep.features.inputs.word_vectors import SimilarityVectors, WordEmbeddings


class InputRegistry(Registry[Input]):
    def __init__(self, inputs: Iterable[Input]) -> None:
        super().__init__("input")
        for input_ in inputs:
            self.register(input_)

    def register(self, input_: Input) -> None:
        """Add `input_` under its name."""
        self[input_.name] = input_

    def __setitem__(self, name: str, input_: Input) -> None:
        if not isinstance(input_, Input):
            raise TypeError(f"the input {name!r} must be a VectorInput instance, got {input_!r}")
        if name != input_.name:
            raise ValueError(f"the key {name!r} differs from the input's name {input_.name!r}")
        if name in self:
            raise ValueError(f"an input named {name!r} is already registered")
        if name.startswith(BLOCK_PREFIX):
            raise ValueError(f"the name {name!r} starts with {BLOCK_PREFIX}, which marks a block")
        super().__setitem__(name, input_)

    def copy(self) -> InputRegistry:
        return InputRegistry(self.values())


# The order is that of sampling, so it decides what a seed draws. Append new inputs.
INPUTS = InputRegistry(
    [
        AUTHOR_VECTORS,
        ACCOUNTS,
        AccountComponents(),
        NeighbourLabels(),
        IsolatedAuthorText(),
        OTHER_POSTS,
        OtherPostComponents(),
        PostCount(),
        PostDate(),
        SentenceVectors(),
        PAIR_VECTORS,
        TARGET,
        WordEmbeddings(),
        SimilarityVectors(),
        BACKBONE,
    ]
)


def list_inputs(
    blocks: Mapping[str, Block] = BLOCKS, inputs: Mapping[str, Input] = INPUTS
) -> list[Input]:
    """Return an input for each of `blocks`, and then `inputs`."""
    return [*(BlockInput(name, block) for name, block in blocks.items()), *inputs.values()]
