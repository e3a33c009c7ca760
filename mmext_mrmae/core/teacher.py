"""What every teacher does: re-normalise the crop, and answer on the student's token grid."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmext import kernels
from mmext_mrmae.core.arch import Grid
from mmext_mrmae.core.position import resample


class TeacherOutput(NamedTuple):
    tokens: Tensor
    """(N, patches, width) features of the last block, after the final norm."""
    attention: Tensor
    """(N, patches) attention of the class token in the last block; each row sums to 1."""


class Teacher(nn.Module, ABC):
    """A pre-trained ViT with a class token. Subclasses implement ``encode``.

    Args:
        width: Channels of its tokens.
        patch_size: Side of its patches in pixels.
        mean: Its input mean, for RGB in [0, 1].
        std: Its input standard deviation.
        input_size: Side, or (height, width), to run it at; its outputs are then resampled to the
            student's grid. By default the crop is resized so that both grids are the same.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        width: int,
        patch_size: int,
        mean: Sequence[float],
        std: Sequence[float],
        input_size: int | Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        self.width = width
        self.patch_size = patch_size
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1))
        self.own_grid: Grid | None = None
        if input_size is not None:
            rows, columns = (input_size,) * 2 if isinstance(input_size, int) else input_size
            if min(rows, columns) <= 0 or rows % patch_size or columns % patch_size:
                raise ValueError(
                    f"The teacher's input_size must be a multiple of {patch_size}, its patch "
                    f"size; got {input_size}."
                )
            self.own_grid = (rows // patch_size, columns // patch_size)

    @abstractmethod
    def encode(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the patch tokens of normalised images, and the class attention on them."""

    @torch.no_grad()
    def forward(self, rgb: Tensor, grid: Grid) -> TeacherOutput:
        """Describe (N, 3, H, W) images in [0, 1] with one token for each cell of ``grid``."""
        own_grid = self.own_grid or grid
        size = tuple(side * self.patch_size for side in own_grid)
        if rgb.shape[2:] != size:
            rgb = F.interpolate(rgb, size, mode="bicubic", antialias=True).clamp(0, 1)
        with kernels.fast_linears(rgb):
            tokens, attention = self.encode((rgb - self.mean) / self.std)
        tokens, attention = (
            resample(values, own_grid, grid, "bilinear", antialias=True)
            for values in (tokens, attention[..., None])
        )
        return TeacherOutput(tokens, F.normalize(attention[..., 0], p=1, dim=1))


def class_attention(query: Tensor, keys: Tensor) -> Tensor:
    """Return the (N, L) softmax row of a (N, heads, d) query over (N, L, heads, d) keys.

    It is the mean over heads, in fp32: half precision would tie many of the patches.
    """
    logits = (query[:, None].float() * keys.float()).sum(-1) * query.shape[-1] ** -0.5
    return logits.softmax(dim=1).mean(dim=2)
