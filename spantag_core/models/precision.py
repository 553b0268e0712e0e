"""Which number type, and which kernels, make a device fast."""

import os

import torch
from torch import Tensor, nn

from spantag_core.settings import require

PRECISION_VARIABLE = "SPANTAG_PRECISION"


def half_type(device: torch.device, default: str = "half") -> torch.dtype | None:
    """The 16-bit type that the device has fast instructions for, unless full precision is asked for."""
    precision = os.environ.get(PRECISION_VARIABLE) or default
    require(precision in ("half", "full"), PRECISION_VARIABLE, precision, "half or full")
    if precision == "full":
        return None
    if device.type == "cuda":
        # bfloat16 cannot overflow, but GPUs before Ampere only emulate it.
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None


def inference_half_type(device: torch.device) -> torch.dtype | None:
    """A CPU keeps to float32 unless asked, so that its words do not vary with the batch or the processor."""
    return half_type(device, "half" if device.type == "cuda" else "full")


class OneDnnLinear(nn.Linear):
    """torch sends float32 products to MKL, which leaves AVX-512 unused on AMD. oneDNN's have no gradient."""

    def forward(self, input: Tensor) -> Tensor:
        if torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or not input.is_cpu:
            return super().forward(input)
        return torch.ops.mkldnn._linear_pointwise(input, self.weight, self.bias, "none", [], "")


def use_onednn(network: nn.Module) -> None:
    if torch.backends.mkldnn.is_available():
        for module in network.modules():
            if type(module) is nn.Linear and module.weight.is_cpu and module.weight.dtype is torch.float32:
                module.__class__ = OneDnnLinear
