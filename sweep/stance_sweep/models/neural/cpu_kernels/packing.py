"""A batch without padding, as in PyTorch's PackedSequence: one row for each token."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stance_sweep.core.arrays import Array
from stance_sweep.features.tokens import Tokens

_ROW_COUNT_MULTIPLE = 64


class Packing(NamedTuple):
    """The layout of a packed batch, whose posts are in `order`, longest first.

    Position t has `batch_sizes[t]` rows from `offsets[t]` on. Packed arrays have `row_count` rows,
    of which those from `token_count` on are zero. `lengths` is in the original order.
    """

    offsets: Array
    batch_sizes: Array
    order: Array
    lengths: Array
    token_count: int
    row_count: int


def deduplicate_tokens(tokens: Tokens) -> tuple[Tensor, Array]:
    """Return the vectors of the distinct tokens, and `tokens.ids` as indices into them."""
    distinct_ids, ids = np.unique(tokens.ids, return_inverse=True)
    distinct_ids = np.resize(distinct_ids, _round_up_row_count(len(distinct_ids)))
    return torch.from_numpy(tokens.table[distinct_ids]).float(), ids


def pack_tokens(tokens: Tokens) -> tuple[Packing, Tensor, Array]:
    """Return the layout, the distinct tokens' vectors, and each packed row's index into them."""
    order = np.argsort(-tokens.lengths, kind="stable")
    mask = tokens.mask[order].T
    vectors, ids = deduplicate_tokens(tokens)
    batch_sizes = mask.sum(1)
    token_count = int(mask.sum())
    packing = Packing(
        offsets=batch_sizes.cumsum() - batch_sizes,
        batch_sizes=batch_sizes,
        order=order,
        lengths=tokens.lengths.astype(np.int64),
        token_count=token_count,
        row_count=_round_up_row_count(token_count),
    )
    return packing, vectors, ids[order].T[mask]


def allocate_packed_rows(
    packing: Packing, width: int, dtype: torch.dtype, extra_row_count: int = 0
) -> Tensor:
    """Return a packed array whose token rows are uninitialised and whose other rows are zero."""
    rows = torch.empty(packing.row_count + extra_row_count, width, dtype=dtype)
    rows[packing.token_count :] = 0
    return rows


def _round_up_row_count(row_count: int) -> int:
    """Limit the number of matrix shapes: oneDNN compiles a bfloat16 kernel for each."""
    return row_count + -row_count % _ROW_COUNT_MULTIPLE
