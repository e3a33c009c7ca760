"""The versioned record that a backbone stores beside its weights."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mmext.io.weights import WeightMismatchError
from mmext_mrmae.core.arch import Grid

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Layout:
    """What tensor shapes do not tell: the head count, and the position table's grid.

    It is stored as a tensor, so that it survives anything that keeps the state dict.
    """

    num_heads: int
    grid: Grid

    def to_tensor(self) -> Tensor:
        return torch.tensor([FORMAT_VERSION, self.num_heads, *self.grid])

    @classmethod
    def from_tensor(cls, record: Tensor) -> "Layout":
        version, *fields = (int(value) for value in record.tolist())
        if version != FORMAT_VERSION:
            raise WeightMismatchError(
                f"The backbone weights have format version {version}, but this mmext reads "
                f"version {FORMAT_VERSION}. Upgrade mmext."
            )
        num_heads, rows, columns = fields
        return cls(num_heads, (rows, columns))
