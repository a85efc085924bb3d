"""The named components that features are built from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stance_sweep.core.registry import Registry
from stance_sweep.features.blocks import BLOCKS, Block
from stance_sweep.features.sources import SOURCES, ModelSource, Source


@dataclass(frozen=True, eq=False)
class FeatureComponents:
    """The registries of one search space. `code_digest` identifies its plugins in cache keys.

    `models.components.Components` fills and types `inputs`, whose classes depend on this module.
    """

    blocks: Registry[Block] = field(default_factory=BLOCKS.copy)
    sources: Registry[Source] = field(default_factory=SOURCES.copy)
    inputs: Mapping[str, Any] = field(default_factory=dict)
    code_digest: str = ""

    @property
    def pretrained(self) -> dict[str, ModelSource]:
        """The sources that are Hugging Face encoders, by name."""
        sources = self.sources.items()
        return {name: source for name, source in sources if isinstance(source, ModelSource)}
