"""What differs between the current stack and the upstream one, which has torch 2.1."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

HAS_FUSED_CPU_OPTIMIZERS = torch.__version__ >= "2.4"
_AUTOCAST_TAKES_A_DEVICE = torch.__version__ >= "2.4"
_GELU_IS_SOUND = torch.__version__ >= "2.10"  # the versions since 2.1 are unchecked
_TORCH_BASICS = {
    "_codecs.encode",
    "builtins.set",
    "collections.Counter",
    "collections.OrderedDict",
    "torch.Size",
    "torch._utils._rebuild_parameter",
    "torch._utils._rebuild_tensor_v2",
}


def restricted_load(path: Path, allowed: Mapping[str, Any]) -> Any:
    """``torch.load`` onto the CPU that builds only tensors, plain values and ``allowed``.

    Args:
        allowed: What to use for each full name that the file may refer to.
    """
    if torch.__version__ >= "2.6":
        with torch.serialization.safe_globals([(value, name) for name, value in allowed.items()]):
            return torch.load(path, map_location="cpu", weights_only=True)

    class Unpickler(pickle.Unpickler):  # an older `weights_only` takes no list of exceptions
        def find_class(self, module: str, name: str) -> Any:
            full = f"{module.replace('__builtin__', 'builtins')}.{name}"
            if full in allowed:
                return allowed[full]
            if full not in _TORCH_BASICS:
                raise pickle.UnpicklingError(f"Unsupported global: GLOBAL {full}")
            return super().find_class(module, name)

    reader = SimpleNamespace(
        __name__="", Unpickler=Unpickler, load=lambda *a, **k: Unpickler(*a, **k).load()
    )
    return torch.load(path, map_location="cpu", pickle_module=reader)


def cpu_autocasts() -> bool:
    if _AUTOCAST_TAKES_A_DEVICE:
        return torch.is_autocast_enabled("cpu")
    return torch.is_autocast_cpu_enabled()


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
