"""A frozen convolution and a ReLU that keep little for the backward pass.

Checkpointing would save as much only by running each conv twice.
These serve ordinary autograd only. Whatever records or transforms a model gets torch's own ops.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function
from torch.nn import functional as F

_is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling


def saves_for_backward(x: Tensor) -> bool:
    """Whether ordinary autograd records ``x``: not ``compile``, ``jit.trace`` or ``torch.func``."""
    if _is_compiling() or torch.jit.is_tracing() or torch._C._are_functorch_transforms_active():
        return False
    return torch.is_grad_enabled() and x.requires_grad


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sequence[int] = (1, 1),
    padding: Sequence[int] = (0, 0),
    dilation: Sequence[int] = (1, 1),
    groups: int = 1,
) -> Tensor:
    """``F.conv2d`` that keeps ``x`` only if its weight or bias trains."""
    trains = weight.requires_grad or (bias is not None and bias.requires_grad)
    geometry = stride, padding, dilation, groups
    if saves_for_backward(x) and x.ndim == 4 and not trains:
        return _FrozenConv.apply(x, weight, bias, geometry)
    return F.conv2d(x, weight, bias, *geometry)


def relu(x: Tensor, inplace: bool = False) -> Tensor:
    """``F.relu`` that keeps one bit per element."""
    return _SignReLU.apply(x, inplace) if saves_for_backward(x) else F.relu(x, inplace)


class _FrozenConv(Function):
    """torch's conv keeps its input even when only the input needs a gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Any) -> Tensor:
        ctx.save_for_backward(weight)
        ctx.geometry, ctx.input_size = geometry, x.shape[2:]
        return F.conv2d(x, weight, bias, *geometry)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        weight = ctx.saved_tensors[0].to(grad.dtype)
        stride, padding, dilation, groups = ctx.geometry
        unread = [  # trailing rows and columns that the stride skips
            (ctx.input_size[i] + 2 * padding[i] - dilation[i] * (weight.shape[2 + i] - 1) - 1)
            % stride[i]
            for i in (0, 1)
        ]
        grad_x = F.conv_transpose2d(grad, weight, None, stride, padding, unread, groups, dilation)
        return grad_x, None, None, None


@cache
def _unpacked_bytes(device: torch.device) -> Tensor:
    """For each byte, a word whose 8 bytes are its bits."""
    numbers = torch.arange(256, device=device)
    return (numbers[:, None] >> numbers[:8] & 1).to(torch.uint8).view(torch.int64).flatten()


class _SignReLU(Function):
    """The compiler gets these views of bits wrong, and enters even what its fallbacks call."""

    @staticmethod
    @torch.compiler.disable
    def forward(ctx: Any, x: Tensor, inplace: bool) -> Tensor:
        y = F.relu(x, inplace)
        if inplace:
            ctx.mark_dirty(x)
        positive = y.bool()
        ctx.layout = positive.shape, positive.stride()
        flags = positive.as_strided((positive.numel(),), (1,))
        if len(flags) % 8:
            flags = F.pad(flags, (0, -len(flags) % 8))
        # The product gathers the low bit of each of 8 bytes in the top byte.
        words = flags.view(torch.int64).mul_(0x0102040810204080)
        ctx.save_for_backward(words.bitwise_right_shift_(56).to(torch.uint8))
        return y

    @staticmethod
    @torch.compiler.disable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (packed,) = ctx.saved_tensors
        words = _unpacked_bytes(grad.device).index_select(0, packed.int())
        positive = words.view(torch.uint8).as_strided(*ctx.layout)
        # A product would turn an infinite gradient at zero, as from a root, into NaN.
        return torch.ops.aten.threshold_backward(grad, positive, 0), None
