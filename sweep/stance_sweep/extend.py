"""The names that a plugin file imports. See docs/architecture.md.

`BLOCKS`, `ENCODERS`, `INPUTS` and `SOURCES` belong to the space whose plugin is running.
"""

from stance_sweep.core.hyperparameter import Hyperparameter
from stance_sweep.core.registry import Registry
from stance_sweep.features.blocks import NumberBlock, Posts, TermBlock
from stance_sweep.features.fallbacks import Fallback
from stance_sweep.features.inputs.base import VectorInput
from stance_sweep.features.inputs.registry import InputRegistry
from stance_sweep.features.sources import TrainedSource
from stance_sweep.features.tokens import Tokens
from stance_sweep.features.word_vectors import WordVectors
from stance_sweep.models.components import Components
from stance_sweep.models.neural.encoders import Encoder
from stance_sweep.training.plugins import ACTIVE_COMPONENTS

BLOCKS: Registry
ENCODERS: Registry
INPUTS: InputRegistry
SOURCES: Registry

__all__ = [
    "BLOCKS",
    "ENCODERS",
    "INPUTS",
    "SOURCES",
    "Encoder",
    "Fallback",
    "Hyperparameter",
    "NumberBlock",
    "Posts",
    "TermBlock",
    "Tokens",
    "TrainedSource",
    "VectorInput",
    "WordVectors",
]


def __getattr__(name: str) -> Registry:
    if name not in ("BLOCKS", "ENCODERS", "INPUTS", "SOURCES"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(ACTIVE_COMPONENTS.get(Components()), name.lower())
