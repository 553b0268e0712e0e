"""Which 16-bit type, if any, makes a device faster."""

import os

import torch

FULL_PRECISION_VARIABLE = "SPANTAG_FULL_PRECISION"


def half_type(device: torch.device) -> torch.dtype | None:
    if os.environ.get(FULL_PRECISION_VARIABLE) == "1":
        return None
    if device.type == "cuda":
        # bfloat16 cannot overflow, but GPUs before Ampere only emulate it.
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    # Emulated bfloat16 is several times slower than float32.
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None
