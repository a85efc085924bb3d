"""The array keys of a saved network, which do not depend on attribute names.

Each of our modules maps its attributes to their stored names in `STORED_NAMES`. Any other module,
such as a PyTorch layer or a plugin's encoder, keeps the names of its `state_dict`.
"""

from typing import Any

import torch
from torch import nn

from stance_sweep.core.arrays import Arrays


def export_weights(module: nn.Module) -> Arrays:
    """Return the state of `module` as arrays, under their stored keys."""
    state = module.state_dict()
    return {_get_stored_key(module, key): tensor.cpu().numpy() for key, tensor in state.items()}


def load_weights(module: nn.Module, arrays: Arrays) -> None:
    """Load `arrays`, a result of `export_weights`, into `module`."""
    state_keys = {_get_stored_key(module, key): key for key in module.state_dict()}
    module.load_state_dict(
        {state_keys.get(key, key): torch.tensor(array) for key, array in arrays.items()}
    )


def _get_stored_key(module: Any, state_key: str) -> str:
    names = []
    for attribute in state_key.split("."):
        stored_names = getattr(module, "STORED_NAMES", None)
        names.append(attribute if stored_names is None else stored_names[attribute])
        module = getattr(module, attribute, None)
    return ".".join(names)
