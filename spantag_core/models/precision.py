"""Which number type, and which kernels, make a device fast."""

import os

import torch
from torch import Tensor, nn
from torch.nn import functional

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
        return linear(input, self.weight, self.bias)


class _HalfLinear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.to(self.weight.dtype)).float()


def multiply_in(half: torch.dtype, layer: nn.Linear) -> None:
    """The layer still takes and gives float32. TF32 would serve too, but torch sets it for all threads."""
    layer.to(half).__class__ = _HalfLinear


def use_onednn(network: nn.Module) -> None:
    for module in network.modules():
        if type(module) is nn.Linear and _suits_onednn(module.weight):
            module.__class__ = OneDnnLinear


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None, gelu: bool = False) -> Tensor:
    """[n, in] to [n, out], for inference, in one kernel where the device has one."""
    if _suits_onednn(weight):
        activation, approximation = ("gelu", "none") if gelu else ("none", "")
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, activation, [], approximation)
    if gelu and bias is not None and inputs.is_cuda and inputs.itemsize == 2:
        # cuBLAS's GELU is the tanh approximation, which is within 0.0005 of the exact one.
        return torch._addmm_activation(bias, inputs, weight.T, use_gelu=True)
    outputs = functional.linear(inputs, weight, bias)
    return functional.gelu(outputs) if gelu else outputs


def add_product(total: Tensor, inputs: Tensor, weight: Tensor) -> Tensor:
    """`total += linear(inputs, weight)`"""
    return (
        total.add_(linear(inputs, weight, None)) if _suits_onednn(weight) else total.addmm_(inputs, weight.T)
    )


def _suits_onednn(weight: Tensor) -> bool:
    return weight.is_cpu and weight.dtype is torch.float32 and torch.backends.mkldnn.is_available()
