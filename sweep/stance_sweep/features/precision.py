"""The floating-point type that pretrained encoders run in."""

import torch

# Without these instructions, bfloat16 is emulated and slower than float32.
HAS_BFLOAT16 = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


def get_fastest_dtype(device: str) -> torch.dtype:
    has_bfloat16 = HAS_BFLOAT16 if device == "cpu" else torch.cuda.is_bf16_supported(False)
    return torch.bfloat16 if has_bfloat16 else torch.float32
