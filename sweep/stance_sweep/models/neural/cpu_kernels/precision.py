"""The precision of an encoder's matrix products: 16 bits in training, where that is faster."""

import torch
from torch import Tensor

from stance_sweep.core.arrays import Array
from stance_sweep.models.neural.cpu_kernels.tiles import CPU_FEATURES

HAS_BFLOAT16_KERNELS = "avx512bf16" in CPU_FEATURES and torch.backends.mkldnn.is_available()
HAS_INT16_KERNELS = "avx2" in CPU_FEATURES and "avx512f" not in CPU_FEATURES


def get_compute_dtype(is_training: bool) -> torch.dtype:
    """Return float32 for prediction, so that a saved model gives the same labels on every CPU."""
    return torch.bfloat16 if is_training and HAS_BFLOAT16_KERNELS else torch.float32


def should_use_int16(is_training: bool) -> bool:
    return is_training and HAS_INT16_KERNELS


def to_numpy(tensor: Tensor) -> Array:
    """Return a view of `tensor` for a compiled loop. NumPy has no bfloat16, so that is uint16."""
    return (tensor.view(torch.uint16) if tensor.dtype == torch.bfloat16 else tensor).numpy()
