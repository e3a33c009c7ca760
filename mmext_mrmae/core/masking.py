"""Which patches the student sees, and moving data between them and the whole image."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from mmext.kernels import uses_gpu_forms
from mmext_mrmae.core.arch import Grid

SELECTIONS = ("top", "sample", "random")


class Places(NamedTuple):
    """Where the visible cells lie in a batch of whole maps.

    Attributes:
        cells: Indices into the flattened ``shape``, in the order of the visible patches' cells.
        shape: The maps' (N, height, width).
    """

    cells: Tensor
    shape: tuple[int, int, int]

    def scatter(self, x: Tensor) -> Tensor:
        """Lay (..., C) visible cells into (N, height, width, C) maps of zeros."""
        count = self.shape[0] * self.shape[1] * self.shape[2]
        return _spread(x.flatten(0, -2), self.cells, count).unflatten(0, self.shape)

    def gather(self, maps: Tensor) -> Tensor:
        """Pick the (cells, C) visible cells from (N, height, width, C) maps."""
        return _DistinctRows.apply(maps.flatten(0, 2), self.cells)


@dataclass(frozen=True)
class Mask:
    """A split of each image's patches, as row-major indices into ``grid``.

    Attributes:
        visible: (N, K) patches that the encoder sees, in the order of its outputs.
        hidden: (N, rows * columns - K) the others, in the order of the decoder's outputs.
    """

    visible: Tensor
    hidden: Tensor
    grid: Grid

    @classmethod
    def from_scores(cls, scores: Tensor, grid: Grid, mask_ratio: float) -> "Mask":
        """Keep the patches with the highest of (N, rows * columns) scores visible."""
        total = grid[0] * grid[1]
        count = int(total * (1 - mask_ratio) + 1e-6)  # 100 * (1 - 0.9) is just under 10
        if not 0 < count < total:
            raise ValueError(
                f"mask_ratio={mask_ratio} leaves {count} of {total} patches visible; at least one "
                "must be visible and one hidden. Use larger images or another ratio."
            )
        order = scores.argsort(dim=1, descending=True)
        return cls(order[:, :count], order[:, count:], grid)

    def cells(self, side: int) -> Tensor:
        """Locate the visible cells in a batch of maps with side x side cells per patch.

        Returns:
            (N, K, side, side) indices into the maps' flattened (N, height, width).
        """
        rows, columns = self.grid
        device = self.visible.device
        image = torch.arange(len(self.visible), device=device)[:, None]
        top = (image * rows + self.visible // columns) * side
        left = self.visible % columns * side
        offsets = torch.arange(side, device=device)
        y = top[..., None, None] + offsets[:, None]
        return y * (columns * side) + left[..., None, None] + offsets

    def surroundings(self, side: int, margin: int) -> Tensor | Places:
        """Return what a conv needs to find the visible cells' neighbours within ``margin``.

        A CPU convolves ``windows``, which is less work. A GPU convolves whole maps, since the
        gradient of overlapping windows takes it longer than the conv.
        """
        if not uses_gpu_forms(self.visible):
            return self.windows(side, margin)
        shape = len(self.visible), self.grid[0] * side, self.grid[1] * side
        return Places(self.cells(side).flatten(), shape)

    def windows(self, side: int, margin: int) -> Tensor:
        """Frame each visible patch with ``margin`` cells of its surroundings.

        Returns:
            (N * K, side + 2 * margin, side + 2 * margin) indices into the flattened visible
            cells. A hidden cell, or one outside the image, gets the index after the last.
        """
        (rows, columns), device = self.grid, self.visible.device
        cells = self.cells(side).flatten()
        index = cells.new_full((len(self.visible), rows * side, columns * side), len(cells))
        index.view(-1)[cells] = torch.arange(len(cells), device=device)
        index = F.pad(index, (margin,) * 4, value=len(cells))
        framed = index.unfold(1, side + 2 * margin, side).unfold(2, side + 2 * margin, side)
        image = torch.arange(len(index), device=device)[:, None]
        return framed[image, self.visible // columns, self.visible % columns].flatten(0, 1)


def selection_scores(attention: Tensor, selection: str, times: Tensor | None = None) -> Tensor:
    """Turn (N, patches) teacher attention into scores whose highest are to stay visible.

    Args:
        times: A draw from the exponential distribution for each patch. Default: new ones.
    """
    if selection == "top":
        return attention
    # Exponential race: the top k are a draw without replacement, in proportion to attention.
    return attention / (torch.empty_like(attention).exponential_() if times is None else times)


def take(tokens: Tensor, index: Tensor) -> Tensor:
    """Pick (N, K, C) from (N, L, C) tokens by (N, K) indices."""
    image = torch.arange(len(index), device=index.device)[:, None]
    return take_cells(tokens, index + image * tokens.shape[1])


def take_cells(maps: Tensor, cells: Tensor) -> Tensor:
    """Pick (*cells.shape, C) from channels-last maps by flat indices."""
    return maps.flatten(0, -2).index_select(0, cells.flatten()).unflatten(0, cells.shape)


def take_patches(images: Tensor, index: Tensor, side: int) -> Tensor:
    """Cut the (N, K, side, side, C) patches at (N, K) indices from (N, C, H, W) images."""
    patches = images.unflatten(3, (-1, side)).unflatten(2, (-1, side)).permute(0, 2, 4, 3, 5, 1)
    image = torch.arange(len(index), device=index.device)[:, None]
    columns = patches.shape[2]
    return patches[image, index // columns, index % columns].contiguous()


def _spread(rows: Tensor, index: Tensor, count: int) -> Tensor:
    return rows.new_zeros(count, rows.shape[1]).index_copy_(0, index, rows)


class _DistinctRows(torch.autograd.Function):
    """``index_select`` of rows that do not repeat, whose gradient needs no atomic additions."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, index: Tensor) -> Tensor:
        ctx.save_for_backward(index)
        ctx.count = len(rows)
        return rows.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _spread(grad, ctx.saved_tensors[0], ctx.count), None
