"""Token sequences, the input of a text encoder."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stance_sweep.core.arrays import Array


@dataclass(frozen=True)
class Tokens:
    """Posts as rows of `ids` into a frozen `table` of vectors. Ids past `lengths` are padding."""

    table: Array
    ids: Array
    lengths: Array

    @property
    def mask(self) -> Array:
        return np.arange(self.ids.shape[1]) < self.lengths[:, None]

    def take_rows(self, row_indices: Array) -> Tokens:
        lengths = self.lengths[row_indices]
        return Tokens(self.table, self.ids[row_indices, : lengths.max()], lengths)

    def vectors(self, device: torch.device) -> Tensor:
        """Return [posts, positions, size] on `device`, with zeros for padding."""
        vectors = self.table[self.ids].astype(np.float32, copy=False)
        vectors[~self.mask] = 0
        return torch.from_numpy(vectors).to(device)
