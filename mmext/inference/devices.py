"""Where an inferencer computes, and in what precision."""

import copy
import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map_only

from mmext.compat import cuda_has_bf16

Result = TypeVar("Result")

DeviceNames = str | torch.device | Sequence[str | torch.device] | None
"""One device, or several as a list or as in ``cuda:0,cuda:1``."""

_HALVES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_TAKE_ANY_LAYOUT = ("mmext", "timm.", "torch.", "torchvision.")  # mmcv's ops, for one, do not
_TENSOR_CORES_FROM = (7, 0)
_IDLE_MEMORY = 0.8  # the share that is free on a GPU which no other job uses


@dataclass(frozen=True)
class Replica:
    """A model on one device.

    Attributes:
        collate: Joins samples into what ``preprocessor`` takes.
        precision: ``fp32``, ``bf16`` or ``fp16``.
    """

    model: Any
    preprocessor: Any
    collate: Callable[[list[Any]], Any]
    device: torch.device
    precision: str

    @property
    def batch_size(self) -> int:
        """A GPU needs large batches. A CPU is faster with those that stay in its cache."""
        return 16 if self.device.type == "cpu" else 64

    def batch(self, samples: list[Any]) -> Tensor:
        """Return samples from the pipeline as the model takes them."""
        images = self.preprocessor(self.collate(samples))["inputs"]
        return images.contiguous(memory_format=self._layout)

    def mixed(self, function: Callable[..., Result], *args: Any) -> Result:
        """See ``in_precision``."""
        return in_precision(self.device, self.precision, function, *args)

    def on(self, device: torch.device) -> "Replica":
        """Return a copy on another device."""
        model, preprocessor = (copy.deepcopy(m).to(device) for m in (self.model, self.preprocessor))
        return replace(self, model=model, preprocessor=preprocessor, device=device)

    @cached_property
    def _layout(self) -> torch.memory_format:
        """Convs are faster with the channels last, on CPUs and on tensor cores."""
        is_safe = all(type(m).__module__.startswith(_TAKE_ANY_LAYOUT) for m in self.model.modules())
        is_faster = self.device.type == "cpu" or self.precision != "fp32"
        return torch.channels_last if is_safe and is_faster else torch.contiguous_format


def in_precision(
    device: torch.device, precision: str, function: Callable[..., Result], *args: Any
) -> Result:
    """Call ``function`` under autocast. Its tensors, also in tuples, lists and dicts, become fp32.

    If fp16 overflows, the call is made again in fp32. bf16 has the range of fp32.
    """
    if precision == "fp32":
        return function(*args)
    with torch.autocast(device.type, _HALVES[precision]):
        result = function(*args)
    if precision == "fp16":
        tensors = (leaf for leaf in tree_flatten(result)[0] if isinstance(leaf, Tensor))
        if not all(tensor.isfinite().all() for tensor in tensors):
            return function(*args)
    return tree_map_only(Tensor, lambda x: x.float() if x.dtype in _HALVES.values() else x, result)


def named_devices(names: DeviceNames) -> list[torch.device]:
    """Return the devices, once they are known to work. Default: a GPU if there is one."""
    if not names:
        apple = "mps" if torch.backends.mps.is_available() else "cpu"
        names = "cuda" if torch.cuda.is_available() else apple
    if isinstance(names, str | torch.device):
        names = str(names).split(",")
    return [_usable(str(name).strip()) for name in names]


def spare_gpus(first: torch.device) -> list[torch.device]:
    """Return the idle GPUs of the same make as ``first``. In a launcher's job each has its rank."""
    if first.type != "cuda" or "LOCAL_RANK" in os.environ:
        return []
    spare, make = [], torch.cuda.get_device_name(first.index)
    for index in range(torch.cuda.device_count()):
        if index != first.index and torch.cuda.get_device_name(index) == make:
            with suppress(RuntimeError):  # it is full, or another process has it exclusively
                free, total = torch.cuda.mem_get_info(index)
                if free >= _IDLE_MEMORY * total:
                    spare.append(torch.device("cuda", index))
    return spare


def settled_precision(wanted: str, devices: Sequence[torch.device]) -> str:
    """Return one precision for all ``devices``. ``auto`` is the fastest that they all gain from."""
    if wanted not in ("auto", "fp32", *_HALVES):
        raise ValueError(f"precision must be auto, fp32, bf16 or fp16; got '{wanted}'.")
    if wanted == "auto":
        return max(map(_fastest, devices), key=["bf16", "fp16", "fp32"].index)
    for device in devices:
        if wanted != "fp32" and not _autocasts(device, wanted):
            raise ValueError(f"{device} cannot compute in {wanted}. Use --precision auto.")
    return wanted


def made_current(device: torch.device) -> Any:
    """Return a context in which autocast and new streams refer to ``device``."""
    return torch.cuda.device(device) if device.type == "cuda" else nullcontext()


def _fastest(device: torch.device) -> str:
    if device.type != "cuda":
        return "fp32"
    with made_current(device):
        if cuda_has_bf16():
            return "bf16"
    # The GTX 16 series has the version number of tensor cores, but none of them.
    is_gtx = "GTX" in torch.cuda.get_device_name(device)
    has_cores = torch.cuda.get_device_capability(device) >= _TENSOR_CORES_FROM and not is_gtx
    return "fp16" if has_cores else "fp32"


def _autocasts(device: torch.device, precision: str) -> bool:
    if device.type == "cuda":
        return precision == "fp16" or _fastest(device) == "bf16"
    return device.type == "cpu" and precision == "bf16"


def _usable(name: str) -> torch.device:
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"Cannot use the device '{name}': {str(error).splitlines()[0]}") from None
