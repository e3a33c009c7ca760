"""How a data set's batches are divided between the loader's workers and the device."""

import copy
from collections.abc import Callable, Sequence
from functools import singledispatch
from typing import Any

import torch
from mmengine.dataset import default_collate
from torch import Tensor
from torch.utils.data import DataLoader

_CPU_BYTES = 2**34
_UNKNOWN = "this pipeline cannot run on the device"


class Unfit(Exception):
    """Why the workers alone make a loader's batches."""


class Feed:
    """Has the workers make whole samples, and only brings them to the device ahead of the step.

    A subclass has the workers draw the random numbers, and leaves the pixels to ``finish``.

    Attributes:
        dataset: What the workers read. Its samples have ``inputs`` and ``data_samples``.
        summary: For the log.
        decodes: Whether ``finish`` decodes. Its images then only come close to the workers',
            and it may be slower than they are.
        crops: All images as the data set's plain indices give them, if the device keeps them.
    """

    summary = "Batches are copied to the device ahead of the step."
    decodes = False
    crops: Tensor | None = None

    def __init__(self, dataset: Any, device: torch.device) -> None:
        self.dataset = dataset
        self.device = device

    def finish(self, inputs: list[Any]) -> Tensor | dict[str, Tensor]:
        """Return a batch's ``inputs`` for those of its samples, whose tensors are on the device."""
        return default_collate(inputs)


@singledispatch
def feed_for(dataset: Any, loader: DataLoader, device: torch.device) -> Feed:
    """Return the feed for a data set of ``loader``. Plugins register theirs by the data set's type.

    Raises:
        Unfit: If it has none.
    """
    raise Unfit(_UNKNOWN)


def steps_of(pipeline: Any, *kinds: type) -> Sequence[Any]:
    """Return a pipeline's steps if they have exactly these types: a subclass may do anything."""
    steps = getattr(pipeline, "transforms", ())
    require_shipped([type(step) for step in steps] == list(kinds))
    return steps


def require_shipped(is_shipped: bool) -> None:
    """Leave a loader to its workers unless it is set up as in the shipped configs."""
    if not is_shipped:
        raise Unfit(_UNKNOWN)


def with_pipeline(dataset: Any, pipeline: Callable[[dict[str, Any]], Any]) -> Any:
    """Return a data set that shares all else with ``dataset``."""
    dataset = copy.copy(dataset)
    dataset.pipeline = pipeline
    return dataset


def free_bytes(device: torch.device) -> int:
    """For a CPU this is a modest guess, since a container may have less than the machine shows."""
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else _CPU_BYTES
