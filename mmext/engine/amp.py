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


@OPTIM_WRAPPERS.register_module()
class CpuAmpOptimWrapper(OptimWrapper):
    """bf16 autocast on the CPU, where mmengine's ``AmpOptimWrapper`` refuses to run."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not torch.ops.mkldnn._is_mkldnn_bf16_supported():
            print_log(
                "This CPU has no bf16 instructions: training is much faster without --amp.",
                "current",
                logging.WARNING,
            )

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), torch.autocast("cpu", torch.bfloat16):
            yield


def fit_amp_to_device(optim_wrapper: dict[str, Any]) -> None:
    """Adapt, in place, the ``AmpOptimWrapper`` config that the ``--amp`` flag leaves."""
    if optim_wrapper.get("type") != "AmpOptimWrapper":
        return
    if get_device() == "cpu":
        dtype = optim_wrapper.pop("dtype", None)
        if dtype not in (None, "bfloat16"):
            raise ValueError(f"Mixed precision on a CPU is bfloat16; got dtype='{dtype}'.")
        optim_wrapper.pop("loss_scale", None)
        optim_wrapper["type"] = "CpuAmpOptimWrapper"
    elif get_device() == "cuda" and cuda_has_bf16():
        # fp16, mmengine's default, is known to overflow late in these methods' training.
        optim_wrapper.setdefault("dtype", "bfloat16")
