"""Which kernel runs an operation, by device and dtype.

Models hold plain layers and never look at a device. A function here that names one of torch's gives
its result, up to rounding. Where a method has two forms of its own, it asks ``uses_gpu_forms``.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import wraps
from typing import Any, TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

from mmext.compat import can_enter_function_mode, cpu_autocasts, is_compiling

Method = TypeVar("Method", bound=Callable[..., Tensor])

SHORT_SEQUENCE = 256
BAND_ELEMENTS = 2**24
"""How many attention weights a CPU forms at once.

Bands under 32 MB come from glibc's heap and fragment it, which costs more memory than they save.
"""
_DEVICE_BYTES_PER_WEIGHT = 128  # a weight takes up to 12, so a band stays under a tenth of a GPU

_forced = False  # no ContextVar: the compiler cannot read one, and backward passes change thread


def uses_gpu_forms(x: Tensor) -> bool:
    """Whether work on ``x`` should have fixed shapes and few kernels, not little arithmetic."""
    return _forced or not x.is_cpu


@contextmanager
def gpu_forms(enabled: bool = True) -> Iterator[None]:
    """Have a CPU run the forms of a GPU, in all threads, so that they can be tested without one."""
    global _forced
    before, _forced = _forced, enabled
    try:
        yield
    finally:
        _forced = before


def fuses(x: Tensor) -> bool:
    """Whether a chain of plain operations on ``x`` is being compiled into one GPU kernel."""
    return is_compiling() and uses_gpu_forms(x)


def recomputed(function: Callable[..., Tensor], *args: Any) -> Tensor:
    """Call a function that draws no random numbers, keeping only ``args`` for the backward pass.

    It is redone then, but for a last layer: torch stops once it has that layer's input.
    """
    if not torch.is_grad_enabled():
        return function(*args)
    return checkpoint(function, *args, use_reentrant=False, preserve_rng_state=False)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``F.linear``, as a 1x1 conv on a CPU without autocast.

    There torch gives products to MKL and convs to oneDNN, which is twice as fast on an AMD CPU
    with AVX-512, and as fast with AVX2.
    """
    if not _convs_are_faster(x):
        return F.linear(x, weight, bias)
    row = x.reshape(1, 1, -1, x.shape[-1]).permute(0, 3, 1, 2)
    output = F.conv2d(row, weight[..., None, None], bias)
    return output.permute(0, 2, 3, 1).reshape(*x.shape[:-1], len(weight))


def fast_linears(x: Tensor) -> AbstractContextManager[Any]:
    """Return a context in which the linear layers of any model on ``x``'s device use ``linear``."""
    return _RoutedLinears() if _convs_are_faster(x) and can_enter_function_mode() else nullcontext()


def trains_with_fast_linears(method: Method) -> Method:
    """Run a module's method under ``fast_linears``. In eval mode it stays plain, for export.

    The backward pass leaves the context, so what is ``recomputed`` in it needs this of its own.
    """

    @wraps(method)
    def run(module: nn.Module, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        with fast_linears(x) if module.training else nullcontext():
            return method(module, x, *args, **kwargs)

    return cast(Method, run)


def attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """``F.scaled_dot_product_attention``.

    On short sequences in bf16, the CPU's fused kernel is slower than the formula done twice.
    """
    if not uses_gpu_forms(q) and q.dtype == torch.bfloat16 and k.shape[2] <= SHORT_SEQUENCE:
        scale = q.shape[-1] ** -0.5
        return recomputed(lambda q, k, v: (q * scale @ k.mT).softmax(-1) @ v, q, k, v)
    return F.scaled_dot_product_attention(q, k, v)


def biased_attention(q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
    """The same with a bias. Only CUDA has a fused kernel for one that trains."""
    if bias.requires_grad and not uses_gpu_forms(bias):  # torch's own fallback is slower
        return (q * q.shape[-1] ** -0.5 @ k.mT).add_(bias).softmax(-1) @ v
    return F.scaled_dot_product_attention(q, k, v, bias)


def band_elements(x: Tensor) -> int:
    """How many attention weights, with their bias, to form at once on ``x``'s device."""
    if not x.is_cuda:
        return BAND_ELEMENTS
    return torch.cuda.get_device_properties(x.device).total_memory // _DEVICE_BYTES_PER_WEIGHT


def depthwise_conv(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """``F.conv2d`` per channel, unpadded, for a CPU, whose backward pass is slow in bf16."""
    with torch.autocast("cpu", enabled=False):
        return F.conv2d(x.to(weight.dtype), weight, bias, groups=len(weight)).to(x.dtype)


def solve_positive(matrix: Tensor, right: Tensor) -> Tensor:
    """``torch.linalg.solve`` for symmetric, positive definite matrices.

    On a GPU that waits to check for errors, and gives batches to MAGMA, which no CUDA graph can
    hold. So training takes the Cholesky factor there, and a matrix that has none gives NaN.
    """
    if not (uses_gpu_forms(matrix) and matrix.requires_grad):
        return torch.linalg.solve(matrix, right)
    factor, failed = torch.linalg.cholesky_ex(matrix.detach())

    def solve(columns: Tensor) -> Tensor:  # cholesky_solve, too, would wait and use MAGMA
        half = torch.linalg.solve_triangular(factor, columns, upper=False)
        return torch.linalg.solve_triangular(factor.mT, half, upper=True)

    solution = solve(right.detach()).masked_fill(failed[..., None, None] > 0, torch.nan)
    # This adds zero and the solution's gradient, at less cost and rounding than the factor's own.
    residual = right - matrix @ solution
    return solution + solve(residual - residual.detach())


def _convs_are_faster(x: Tensor) -> bool:
    return not (uses_gpu_forms(x) or cpu_autocasts())


class _RoutedLinears(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        if func is F.linear and not kwargs:
            return linear(*args)
        if func is Tensor.unflatten:  # inside a mode, torch.compile follows only the function
            func = torch.unflatten
        return func(*args, **(kwargs or {}))
