"""Building a network without drawing random weights, for when they would only be replaced."""

from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

_DRAWING = {"erfinv_", "kaiming_uniform_", "normal_", "uniform_"}


class blank_weights(TorchFunctionMode):
    """In this context and thread, a parameter gets zeros in place of random values.

    On the meta device, the buffers that no checkpoint holds would be lost.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") in _DRAWING:
            tensor = args[0] if args else kwargs["tensor"]
            if isinstance(tensor, nn.Parameter):
                with torch.no_grad():
                    return tensor.zero_()
        return func(*args, **kwargs)
