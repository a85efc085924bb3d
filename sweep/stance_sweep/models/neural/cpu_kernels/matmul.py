"""The matrix product that the kernels use outside their compiled loops."""

import numpy as np
import torch
from torch import Tensor

from stance_sweep.models.neural.cpu_kernels.int16 import multiply_quantized


@np.errstate(over="ignore", invalid="ignore")  # a diverging trial is reported from its loss
def multiply_transposed(left: Tensor, right: Tensor, use_int16: bool = False) -> Tensor:
    """Return `left @ right.T`, outside autograd.

    float32 goes through NumPy, whose BLAS is faster than PyTorch's MKL on AMD CPUs.
    """
    if use_int16:
        return torch.from_numpy(multiply_quantized(left.numpy(), right.numpy().T))
    if left.dtype == torch.bfloat16:
        return left @ right.T
    return torch.from_numpy(left.numpy() @ right.numpy().T)
