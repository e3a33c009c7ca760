"""What differs between the current stack and the upstream one, which has torch 2.1."""

from typing import Any

import torch

DECODES_JPEGS_IN_BATCHES = torch.__version__ >= "2.4"  # which comes with torchvision 0.19
HAS_FUSED_CPU_OPTIMIZERS = torch.__version__ >= "2.4"
IS_RECENT_TORCH = torch.__version__ >= "2.6"
"""Earlier compilers overlook changed attributes, and fused kernels refuse a 1x1 conv's strides."""
_AUTOCAST_TAKES_A_DEVICE = torch.__version__ >= "2.4"
_COMPILER_FOLLOWS_MODES = torch.__version__ >= "2.10"
COMPILER_FOLLOWS_FUNCTIONS = torch.__version__ >= "2.10"
"""Whether ``torch.compile`` traces an ``autograd.Function`` that keeps more than tensors."""
_GELU_IS_SOUND = torch.__version__ >= "2.10"  # the versions since 2.1 are unchecked

is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling


def cpu_autocasts() -> bool:
    if _AUTOCAST_TAKES_A_DEVICE:
        return torch.is_autocast_enabled("cpu")
    return torch.is_autocast_cpu_enabled()


def product_dtype(x: torch.Tensor) -> torch.dtype:
    """The dtype that a linear layer gives for ``x``, with or without autocast."""
    if x.dtype == torch.float64:
        return x.dtype
    if _AUTOCAST_TAKES_A_DEVICE:
        kind = x.device.type
        is_on = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
        return torch.get_autocast_dtype(kind) if is_on else x.dtype
    if x.is_cpu:
        return torch.get_autocast_cpu_dtype() if cpu_autocasts() else x.dtype
    return torch.get_autocast_gpu_dtype() if torch.is_autocast_enabled() else x.dtype


def can_enter_function_mode() -> bool:
    """Torch 2.1's compiler gives up on a function that enters a ``TorchFunctionMode``."""
    return _COMPILER_FOLLOWS_MODES or not is_compiling()


class GELU(torch.nn.GELU):
    """On a CPU, torch 2.1's gives garbage for a contiguous input whose gradient is permuted."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if not _GELU_IS_SOUND and x.is_cpu and x.requires_grad and x.is_contiguous():
            return super().forward(x.flatten()).view_as(x)
        return super().forward(x)


def cuda_has_bf16() -> bool:
    """Newer versions of ``is_bf16_supported`` also say yes to slow emulation."""
    return torch.version.hip is not None or torch.cuda.get_device_capability()[0] >= 8


def run_clip_block(block: Any, x: torch.Tensor) -> torch.Tensor:
    """Call one of open_clip's residual blocks.

    Those of version 3 use ``nn.MultiheadAttention``, whose fast path overlooks autocast on a CPU.
    That path is not taken if the keys are another object than the queries.
    """
    if not isinstance(block.attn, torch.nn.MultiheadAttention):
        return block(x)
    queries = block.ln_1(x)
    keys = queries.view_as(queries)
    x = x + block.ls_1(block.attn(queries, keys, keys, need_weights=False)[0])
    return x + block.ls_2(block.mlp(block.ln_2(x)))


TRACING_EXPORTER: dict[str, Any] = dict(dynamo=False) if torch.__version__ >= "2.5" else {}
"""The options of ``torch.onnx.export`` that choose the exporter which both stacks have."""
