"""The switch between the stock libraries and the compiled kernels in `cpu_kernels`.

Stock PyTorch is the reference implementation, and the only one on a GPU. Both backends use the same
parameters, so a model trained with one predicts with the other.
"""

import os

import torch

CPU_KERNELS_VARIABLE = "STANCE_SWEEP_CPU_KERNELS"


def should_use_cpu_kernels(device: torch.device | str) -> bool:
    """Return True if `device` is the CPU, unless the environment variable is set to 0."""
    return str(device) == "cpu" and os.environ.get(CPU_KERNELS_VARIABLE) != "0"
