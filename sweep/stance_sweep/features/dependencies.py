"""Cached features that can be built before the trials that need them, and their cost."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from stance_sweep.features.components import FeatureComponents
from stance_sweep.features.pipeline import FeaturePipeline

# The throughput of BERT-base on one core, with and without bfloat16 instructions.
_BFLOAT16_TOKENS_PER_SECOND = 1800
_FLOAT32_TOKENS_PER_SECOND = 700


class CorpusSize(NamedTuple):
    """What costs are estimated from. The token counts are estimates of subword tokens."""

    post_count: int
    word_count: float
    class_count: int
    edge_count: int
    text_token_count: float = 0
    target_token_count: float = 0

    def estimate_encoding_seconds(self, with_targets: bool) -> float:
        """Return the time that BERT-base takes for all posts, and their targets if asked."""
        from stance_sweep.features.precision import HAS_BFLOAT16  # imports torch

        token_count = self.text_token_count + (self.target_token_count if with_targets else 0)
        throughput = _BFLOAT16_TOKENS_PER_SECOND if HAS_BFLOAT16 else _FLOAT32_TOKENS_PER_SECOND
        return token_count / throughput


class Cost(NamedTuple):
    """Estimated seconds on one core: `fixed` for all splits, and then `per_split`."""

    fixed: float = 0
    per_split: float = 0


class FeatureDependency(ABC):
    """One cached feature. Subclasses are frozen dataclasses of plain data, sent to workers.

    Equal dependencies are built and charged once. They start in ascending `priority`, so the
    slowest kinds have the lowest. An encoding is built in the main process, by threads.
    """

    priority: ClassVar[int]
    is_encoding: ClassVar[bool] = False

    @abstractmethod
    def __str__(self) -> str:
        """Return the feature's name for error messages."""

    @abstractmethod
    def build_feature(self, features: FeaturePipeline) -> str | None:
        """Put the feature into the cache. Return a line for the user, or None."""

    @abstractmethod
    def estimate_cost(self, size: CorpusSize, components: FeatureComponents) -> Cost:
        """Return the cost of `build` on a corpus of `size`."""
