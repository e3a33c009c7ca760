"""Mixed precision: bf16 wherever it exists, the CPU included."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.logging import print_log
from mmengine.optim import OptimWrapper
from mmengine.registry import OPTIM_WRAPPERS
from torch import nn

from mmext.compat import cuda_has_bf16


@OPTIM_WRAPPERS.register_module(["Bf16OptimWrapper", "CpuAmpOptimWrapper"])
class Bf16OptimWrapper(OptimWrapper):
    """bf16 autocast, which has the range of fp32 and so needs no loss scaler.

    mmengine's ``AmpOptimWrapper`` refuses a CPU. On a GPU its scaler waits for every step's
    gradients, and skips steps unseen.
    """

    cast_dtype = torch.bfloat16

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if get_device() == "cpu" and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
            print_log(
                "This CPU has no bf16 instructions: training is much faster without --amp.",
                "current",
                logging.WARNING,
            )

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), torch.autocast(get_device(), self.cast_dtype):
            yield


def precision_of(wrapper: OptimWrapper) -> str:
    """Return ``fp32``, ``bf16`` or ``fp16``: what the forward passes of a run compute in."""
    names = {torch.bfloat16: "bf16", torch.float16: "fp16", None: "fp16"}  # mmengine's default
    return names.get(getattr(wrapper, "cast_dtype", torch.float32), "fp32")


def fit_amp_to_device(optim_wrapper: dict[str, Any], mixed_precision: Any = False) -> None:
    """Choose, in place, the wrapper for a config's precision on this device.

    Args:
        optim_wrapper: Its type is ``AmpOptimWrapper`` after the ``--amp`` flag.
        mixed_precision: ``"auto"`` asks for bf16 on a GPU that has it, and True for ``--amp``.
    """
    if mixed_precision not in ("auto", True, False):
        raise ValueError(f"mixed_precision must be auto, True or False; got {mixed_precision!r}.")
    device = get_device()
    gpu_has_bf16 = device == "cuda" and cuda_has_bf16()
    wanted = gpu_has_bf16 if mixed_precision == "auto" else mixed_precision
    if wanted and optim_wrapper.get("type", "OptimWrapper") == "OptimWrapper":
        optim_wrapper["type"] = "AmpOptimWrapper"
    if optim_wrapper.get("type") != "AmpOptimWrapper":
        return
    dtype = optim_wrapper.get("dtype")
    # fp16, mmengine's default, is known to overflow late in these methods' training.
    if dtype in (None, "bfloat16") and (gpu_has_bf16 or device == "cpu"):
        optim_wrapper["type"] = "Bf16OptimWrapper"
        for key in ("dtype", "loss_scale"):
            optim_wrapper.pop(key, None)
    elif device == "cpu":
        raise ValueError(f"Mixed precision on a CPU is bfloat16; got dtype='{dtype}'.")
