"""Bringing a batch of samples from a loader's worker to the device in a few large copies."""

import io
import pickle
from collections import defaultdict
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import default_collate


class Parcel(NamedTuple):
    """Samples whose tensors travel stacked. Alone, even a label takes a shared file and a copy.

    Attributes:
        pickled: The samples, with references in place of tensors and byte arrays.
        stacks: The tensors of each shape and type.
        files: The byte arrays, one after another.
    """

    pickled: bytes
    stacks: list[Tensor]
    files: Tensor

    @classmethod
    def of(cls, samples: list[Any]) -> "Parcel":
        packer = _Packer(pickled := io.BytesIO())
        packer.dump(samples)
        # In a worker, torch's collation writes straight into shared memory.
        stacks = [default_collate(alike) for alike in packer.tensors.values()]
        files = torch.frombuffer(packer.files, dtype=torch.uint8)
        return cls(pickled.getvalue(), stacks, files)

    def to(self, device: torch.device) -> "Parcel":
        return self._replace(stacks=[stack.to(device, non_blocking=True) for stack in self.stacks])

    def open(self) -> list[Any]:
        """Return the samples. A byte array has become a tensor on the CPU."""
        return _Unpacker(self).load()


class _Packer(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.tensors: dict[Any, list[Tensor]] = defaultdict(list)
        self.files = bytearray(1)  # torch refuses an empty buffer

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, bytearray):
            self.files += value
            return slice(len(self.files) - len(value), len(self.files))
        if isinstance(value, Tensor):
            # It travels as it lies in memory: moving an image's channels is slow on a CPU.
            order = sorted(range(value.ndim), key=lambda axis: -value.stride()[axis])
            stored = value.permute(order)
            alike = self.tensors[kind := (stored.shape, stored.dtype)]
            alike.append(stored)
            return list(self.tensors).index(kind), len(alike) - 1, order
        return None


class _Unpacker(pickle.Unpickler):
    def __init__(self, parcel: Parcel) -> None:
        super().__init__(io.BytesIO(parcel.pickled))
        self.tensors = [stack.unbind() for stack in parcel.stacks]
        self.files = parcel.files

    def persistent_load(self, place: Any) -> Tensor:
        if isinstance(place, slice):
            return self.files[place]
        stack, row, order = place
        stored = self.tensors[stack][row]
        return stored.movedim(sorted(order), order) if len(order) > 1 else stored
