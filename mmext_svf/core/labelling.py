"""A label map of any size from each class's small logits."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_TILE = 1024


def label_map(logits: Sequence[Tensor], size: Sequence[int], by_margin: bool = True) -> np.ndarray:
    """Return 0 for background and the surest class from 1. Only a tile is enlarged at a time.

    Args:
        logits: (2, h, w) for each class: background and foreground.
        size: Height and width.
        by_margin: Whether classes compare by their lead over the background, or by their logit.
    """
    labels = np.zeros(size, np.uint8)
    for top in range(0, size[0], _TILE):
        for left in range(0, size[1], _TILE):
            tile = labels[top : top + _TILE, left : left + _TILE]
            surest = logits[0].new_zeros(tile.shape)
            best = torch.zeros_like(surest, dtype=torch.uint8)
            for label, planes in enumerate(logits, 1):
                rows = _enlarged(planes, 1, top, size[0])
                background, foreground = _enlarged(rows, 2, left, size[1])
                margin = foreground - background
                sureness = margin if by_margin else foreground
                best = torch.where(sureness > surest, label * (margin > 0).byte(), best)
                surest = surest.maximum(sureness)
            tile[:] = best.cpu().numpy()
    return labels


def _enlarged(planes: Tensor, dim: int, start: int, length: int) -> Tensor:
    """Return one tile's part of ``planes``, as linear interpolation to ``length`` would give it."""
    places = torch.arange(start, min(start + _TILE, length), dtype=torch.float64)
    last = planes.shape[dim] - 1
    places = ((places + 0.5) * (last + 1) / length - 0.5).clamp(0, last)
    before = places.long().to(planes.device)
    ends = planes.index_select(dim, before), planes.index_select(dim, (before + 1).clamp_max(last))
    return torch.lerp(*ends, places.frac().to(planes).view(-1, *[1] * (2 - dim)))
