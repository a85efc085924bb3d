"""Choose the device on which models train."""

import subprocess
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import cache

import torch

from stance_sweep.core.errors import UserError
from stance_sweep.core.records import TrialConfig
from stance_sweep.models.components import Components
from stance_sweep.models.families import get_family

# One training step, which exercises cuBLAS, cuDNN and PyTorch's own kernels.
PROBE_SCRIPT = """
import sys, torch
try:
    model = torch.nn.LSTM(4, 4).to(sys.argv[1])
    states = model(torch.ones(2, 2, 4, device=sys.argv[1]))[0][0]
    (states @ states.T).sum().backward()
    model.weight_hh_l0.grad.sum().item()
except Exception as error:
    print(error)
    sys.exit(1)
"""
_PROBE_TIMEOUT_SECONDS = 120


def choose_device(
    requested: str,
    configs: Sequence[TrialConfig],
    components: Components,
    *,
    log: Callable[[str], None] = warnings.warn,
) -> str:
    """Validate `requested`, or resolve "auto" to a GPU if one of `configs` benefits from it.

    `log` receives a message if "auto" skips a GPU that does not work.
    """
    if requested == "auto":
        if any(_benefits_from_gpu(config, components) for config in configs):
            return detect_device(log)
        return "cpu"
    device_type, _, index = requested.partition(":")
    if device_type == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise UserError(f"PyTorch finds no GPU {requested!r} here. Use --device cpu.")
    if device_type == "cuda" and (error := probe_device(requested)):
        raise UserError(
            f"PyTorch cannot use the GPU {requested!r}: {error}. Install a build of PyTorch for "
            "this card, or use --device cpu."
        )
    return requested


def detect_device(log: Callable[[str], None]) -> str:
    """Return "cuda" if a GPU works, and otherwise "cpu"."""
    if not torch.cuda.is_available():
        return "cpu"
    if error := probe_device("cuda"):
        log(f"Training on the CPU, since PyTorch cannot use the GPU: {error}.")
        return "cpu"
    return "cuda"


@cache
def probe_device(device: str) -> str | None:
    """Return why `device` cannot train, or None.

    The probe is a subprocess, so that this process neither holds GPU memory nor crashes with it.
    """
    command = [sys.executable, "-P", "-c", PROBE_SCRIPT, device]
    try:
        probe = subprocess.run(
            command,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_PROBE_TIMEOUT_SECONDS,
        )
    except subprocess.TimeoutExpired:
        return f"a test on it timed out after {_PROBE_TIMEOUT_SECONDS} s"
    if not probe.returncode:
        return None
    return probe.stdout.strip().partition("\n")[0].rstrip(".") or "a test on it crashed"


def _benefits_from_gpu(config: TrialConfig, components: Components) -> bool:
    family = get_family(config, components)
    return family.benefits_from_gpu(config) or any(
        dependency.is_encoding for dependency in family.get_dependencies(config)
    )
