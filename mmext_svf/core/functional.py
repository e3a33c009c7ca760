"""A frozen convolution and a ReLU that keep little for the backward pass.

Checkpointing would save as much only by running each conv twice.
Ordinary autograd gets ``conv2d`` and ``relu``, and a GPU's compiler ``factored_conv2d``. Whatever
else records or transforms a model gets torch's own ops.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function
from torch.nn import functional as F

from mmext import kernels
from mmext.compat import COMPILER_FOLLOWS_FUNCTIONS, is_compiling

Geometry = tuple[Sequence[int], Sequence[int], Sequence[int], int]
"""A conv's stride, padding, dilation and groups."""


def saves_for_backward(x: Tensor) -> bool:
    """Whether ordinary autograd records ``x``: not ``compile``, ``jit.trace`` or ``torch.func``."""
    if is_compiling() or torch.jit.is_tracing() or torch._C._are_functorch_transforms_active():
        return False
    return torch.is_grad_enabled() and x.requires_grad


def factored_conv2d(
    x: Tensor, v: Tensor, s: Tensor, u: Tensor, bias: Tensor | None, geometry: Geometry
) -> Tensor:
    """A conv by the frozen ``v``, a scale by ``s``, and a 1x1 conv by the frozen ``u``."""
    if (
        COMPILER_FOLLOWS_FUNCTIONS
        and kernels.fuses(x)
        and x.ndim == 4
        and not torch._C._are_functorch_transforms_active()
    ):
        y = _ScaleInWeights.apply(x, v, s, u, geometry)
        return y if bias is None else y + bias.to(y.dtype).view(-1, 1, 1)
    z = conv2d(x, v, None, *geometry)
    return conv2d(z * s.view(-1, 1, 1).to(z.dtype), u, bias, groups=geometry[3])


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
    """``F.relu`` that keeps one bit per element, or a byte on a GPU, where packing is slow."""
    if not saves_for_backward(x):
        return F.relu(x, inplace)
    return (_ByteReLU if kernels.uses_gpu_forms(x) else _SignReLU).apply(x, inplace)


class _FrozenConv(Function):
    """torch's conv keeps its input even when only the input needs a gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Any) -> Tensor:
        ctx.save_for_backward(weight)
        ctx.geometry, ctx.input_size = geometry, x.shape[2:]
        return F.conv2d(x, weight, bias, *geometry)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (weight,) = ctx.saved_tensors
        return _input_gradient(grad, weight, ctx.input_size, ctx.geometry), None, None, None


class _ScaleInWeights(Function):
    """``factored_conv2d`` that scales U going forward and V going back, and never a whole map.

    It keeps z = Vx alone. It has no second derivative, but neither has a compiled graph.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, v: Tensor, s: Tensor, u: Tensor, geometry: Any) -> Tensor:
        z = F.conv2d(x, v, None, *geometry)
        ctx.save_for_backward(z, v, s, u)
        ctx.geometry, ctx.input_size = geometry, x.shape[2:]
        groups = geometry[3]
        scaled = u.unflatten(0, (groups, -1)) * s.view(groups, 1, -1, 1, 1)
        return F.conv2d(z, scaled.flatten(0, 1), groups=groups)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        z, v, s, u = ctx.saved_tensors
        back = F.conv_transpose2d(grad, u.to(grad.dtype), groups=ctx.geometry[3])
        grad_s = (back.to(s.dtype) * z.to(s.dtype)).sum((0, 2, 3)).view_as(s)
        grad_x = _input_gradient(back, v * s.view(-1, 1, 1, 1), ctx.input_size, ctx.geometry)
        return grad_x, None, grad_s, None, None


def _input_gradient(
    grad: Tensor, weight: Tensor, size: Sequence[int], geometry: Geometry
) -> Tensor:
    stride, padding, dilation, groups = geometry
    unread = [  # trailing rows and columns that the stride skips
        (size[i] + 2 * padding[i] - dilation[i] * (weight.shape[2 + i] - 1) - 1) % stride[i]
        for i in (0, 1)
    ]
    weight = weight.to(grad.dtype)
    return F.conv_transpose2d(grad, weight, None, stride, padding, unread, groups, dilation)


class _ByteReLU(Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, inplace: bool) -> Tensor:
        ctx.save_for_backward(x <= 0)
        if inplace:
            ctx.mark_dirty(x)
        return F.relu(x, inplace)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return torch.where(ctx.saved_tensors[0], 0, grad), None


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
