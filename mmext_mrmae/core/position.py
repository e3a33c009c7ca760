"""Position tables, and resampling of anything laid out on a token grid."""

import torch
from torch import Tensor
from torch.nn import functional as F

from mmext_mrmae.core.arch import Grid


def sincos_table(grid: Grid, width: int, device: torch.device | None = None) -> Tensor:
    """Return the (1, rows * columns, width) table [sin x, cos x, sin y, cos y]."""
    quarter = width // 4
    # For ``**``, torch 2.1 would copy the base from the host.
    frequencies = torch.pow(10000, -torch.arange(quarter, device=device) / quarter)
    rows, columns = (torch.arange(side, device=device) for side in grid)
    y, x = (
        axis.reshape(-1, 1) * frequencies for axis in torch.meshgrid(rows, columns, indexing="ij")
    )
    return torch.cat([x.sin(), x.cos(), y.sin(), y.cos()], dim=1)[None]


def resample(
    tokens: Tensor, old: Grid, new: Grid, mode: str = "bicubic", antialias: bool = False
) -> Tensor:
    """Resize (N, rows * columns, C) tokens to another grid, in fp32. An equal grid is a no-op."""
    if old == new:
        return tokens
    maps = tokens.float().unflatten(1, old).permute(0, 3, 1, 2)
    maps = F.interpolate(maps, size=new, mode=mode, align_corners=False, antialias=antialias)
    return maps.flatten(2).transpose(1, 2).to(tokens.dtype)
