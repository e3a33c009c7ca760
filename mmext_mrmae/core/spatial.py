"""Attention for large inputs: windows, and relative position bias without a tokens^2 tensor."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmext import kernels
from mmext_mrmae.core.arch import Grid

BiasOfRows = Callable[[Tensor, slice], Tensor]
"""Maps the (N, heads, L, d) queries of some grid rows to their bias against all keys."""


def _offsets(length: int, stored: int, device: torch.device) -> Tensor:
    """Table rows for query - key. An offset beyond the table takes its last entry."""
    steps = torch.arange(length, device=device)
    return (steps[:, None] - steps).clamp(1 - stored, stored - 1) + stored - 1


class TableBias(nn.Module):
    """One learnt value per head for each 2D offset within ``grid``."""

    def __init__(self, grid: Grid, num_heads: int) -> None:
        super().__init__()
        self.grid = grid
        self.table = nn.Parameter(torch.zeros(num_heads, 2 * grid[0] - 1, 2 * grid[1] - 1))

    def forward(self, grid: Grid) -> BiasOfRows:
        bias_of = self.by_rows(grid)
        return lambda queries, rows: bias_of(rows)

    def by_rows(self, grid: Grid) -> Callable[[slice], Tensor]:
        """Return a map from rows of the grid to their (1, heads, queries, keys) bias."""
        dy, dx = (
            _offsets(*sides, self.table.device) for sides in zip(grid, self.grid, strict=True)
        )
        # Gathering along each axis in turn moves whole blocks, not single values.
        by_row_offset = self.table.index_select(2, dx.flatten()).unflatten(2, dx.shape)

        def bias(rows: slice) -> Tensor:
            blocks = by_row_offset.index_select(1, dy[rows].flatten()).unflatten(1, (-1, grid[0]))
            return blocks.transpose(2, 3).reshape(1, len(blocks), -1, grid[0] * grid[1])

        return bias


class DecomposedBias(nn.Module):
    """ViTDet's bias: the query times a learnt vector per row offset, plus one per column offset."""

    def __init__(self, grid: Grid, head_width: int) -> None:
        super().__init__()
        self.grid = grid
        self.rows, self.columns = (nn.Parameter(torch.zeros(2 * n - 1, head_width)) for n in grid)

    def forward(self, grid: Grid) -> BiasOfRows:
        dy, dx = (_offsets(*sides, self.rows.device) for sides in zip(grid, self.grid, strict=True))
        by_row, by_column = self.rows[dy], self.columns[dx]

        def bias(queries: Tensor, rows: slice) -> Tensor:
            queries = queries.unflatten(2, (-1, grid[1]))
            vertical = torch.einsum("nhyxd,ykd->nhyxk", queries, by_row[rows])
            horizontal = torch.einsum("nhyxd,xkd->nhyxk", queries, by_column)
            return (vertical[..., None] + horizontal[..., None, :]).flatten(4).flatten(2, 3)

        return bias


@dataclass(frozen=True)
class SpatialAttention:
    """Attention among (N, heads, L, d) tokens that lie on ``grid``.

    Attributes:
        window: Side of the windows, which start at the top left. 0 attends globally. Those at
            the far edges are smaller: their padding is not attended to.
        bias: A module that is evaluated band by band, or the whole (1, heads, L, L) bias of a
            window or of the grid.
        band_elements: How many attention weights a band may have.
    """

    grid: Grid
    window: int = 0
    bias: nn.Module | Tensor | None = None
    band_elements: int = kernels.BAND_ELEMENTS

    def __call__(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if not self.window:
            return self._attend(q, k, v, self.grid)
        (height, width), side = self.grid, self.window

        def split(x: Tensor) -> Tensor:
            x = F.pad(x.unflatten(2, self.grid), (0, 0, 0, -width % side, 0, -height % side))
            x = x.unflatten(3, (-1, side)).unflatten(2, (-1, side))
            return x.permute(0, 2, 4, 1, 3, 5, 6).flatten(4, 5).flatten(0, 2)

        padding = None
        if height % side or width % side:
            padding = split(q.new_ones(len(q), 1, height * width, 1)).mT.log()
        out = self._attend(split(q), split(k), split(v), (side, side), padding)
        out = out.unflatten(2, (side, side)).unflatten(0, (len(q), -(-height // side), -1))
        out = out.permute(0, 3, 1, 4, 2, 5, 6).flatten(4, 5).flatten(2, 3)
        return out[:, :, :height, :width].flatten(2, 3)

    def _attend(
        self, q: Tensor, k: Tensor, v: Tensor, grid: Grid, padding: Tensor | None = None
    ) -> Tensor:
        if self.bias is None:
            return F.scaled_dot_product_attention(q, k, v, padding)

        def attend(queries: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
            bias = bias.to(queries.dtype)
            return kernels.biased_attention(
                queries, k, v, bias if padding is None else bias + padding
            )

        if isinstance(self.bias, Tensor):
            return attend(q, k, v, self.bias)
        bias_of = self.bias(grid)

        def band(queries: Tensor, k: Tensor, v: Tensor, first: int) -> Tensor:
            return attend(queries, k, v, bias_of(queries, slice(first, first + step)))

        # A fused kernel would keep the whole bias, so the backward pass redoes bands of rows.
        step = max(self.band_elements // (k[..., 0].numel() * grid[1]), 1)
        k, v = k.contiguous(), v.contiguous()
        outputs = [
            kernels.recomputed(band, queries, k, v, i * step)
            for i, queries in enumerate(q.contiguous().split(step * grid[1], dim=2))
        ]
        return torch.cat(outputs, dim=2)
