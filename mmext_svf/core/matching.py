"""How a query is compared with its supports: prototypes, the prior and Gram matrices."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

_EPS = 1e-7
_QUERY_BLOCK = 1024


def resize(x: Tensor, size: Sequence[int]) -> Tensor:
    if x.shape[-2:] == tuple(size):
        return x
    return F.interpolate(x, tuple(size), mode="bilinear", align_corners=True)


def average_pool(x: Tensor, size: Sequence[int]) -> Tensor:
    """Adaptive average pooling. ONNX has none, so an export gets it as two matrix products."""
    if not torch.onnx.is_in_onnx_export():
        return F.adaptive_avg_pool2d(x, (size[0], size[1]))

    def means(length: int, bins: int) -> Tensor:
        cells, edges = np.arange(length), np.arange(bins + 1)[:, None] * length / bins
        inside = (cells >= np.floor(edges[:-1])) & (cells < np.ceil(edges[1:]))
        return torch.tensor(inside / inside.sum(1, keepdims=True), dtype=x.dtype, device=x.device)

    rows, columns = (means(int(n), int(bins)) for n, bins in zip(x.shape[2:], size, strict=True))
    return rows @ x @ columns.t()


class AveragePool(nn.Module):
    def __init__(self, side: Any) -> None:
        super().__init__()
        self.size = (side, side) if isinstance(side, int) else side

    def forward(self, x: Tensor) -> Tensor:
        return average_pool(x, self.size)


def shrink_masks(masks: Tensor, size: Sequence[int]) -> Tensor:
    """Resize (N, 1, H, W) masks. An object that falls between the samples keeps its cells."""
    soft = resize(masks, size)
    missed = soft.sum((2, 3), keepdim=True) < 0.05
    return torch.where(missed, (average_pool(masks, size) > 0).to(soft.dtype), soft)


def prototype(features: Tensor, masks: Tensor) -> Tensor:
    """Average (N, C, h, w) features under soft (N, 1, h, w) masks, to (N, C)."""
    return (features * masks).sum((2, 3)) / (masks.sum((2, 3)) + 5e-4)


def prior(cosines: Tensor) -> Tensor:
    """Rescale each (h, w) map of (B, K, h, w) ``best_cosines`` to [0, 1]."""
    low, high = cosines.amin((2, 3), keepdim=True), cosines.amax((2, 3), keepdim=True)
    return (cosines - low) / (high - low + _EPS)


def best_cosines(query: Tensor, supports: Tensor) -> Tensor:
    """Each query pixel's best cosine with any pixel of each support.

    The maximum passes gradient through one pair of pixels only. So the pairs are found first,
    without gradient, and no pixels x pixels matrix is kept for the backward pass.

    Args:
        query: (B, C, h, w) features.
        supports: (B, K, C, h', w') masked features.

    Returns:
        (B, K, h, w), in at least fp32.
    """
    pixels = query.flatten(2).transpose(1, 2)
    candidates = supports.flatten(3).transpose(2, 3)
    with torch.no_grad():
        lengths = pixels.norm(dim=-1, keepdim=True).float()
        # The epsilon keeps nearly masked-out pixels from winning, as it does in the cosine below.
        floor = _EPS / lengths.mean().clamp_min(_EPS)
        best = [
            _nearest(pixels, shot / (shot.norm(dim=-1, keepdim=True).float() + floor))
            for shot in candidates.unbind(1)
        ]
    dtype = torch.promote_types(query.dtype, torch.float32)
    episodes, shots = (torch.arange(n, device=query.device) for n in supports.shape[:2])
    # Cast first: thousands of pixels may share a match, and their gradients are added up.
    matches = candidates.to(dtype)[episodes[:, None, None], shots[:, None], torch.stack(best, 1)]
    pixels = pixels[:, None].to(dtype)
    cosine = (pixels * matches).sum(-1) / (pixels.norm(dim=-1) * matches.norm(dim=-1) + _EPS)
    return cosine.reshape(-1, supports.shape[1], *query.shape[2:])


def _nearest(pixels: Tensor, candidates: Tensor) -> Tensor:
    candidates = candidates.to(pixels.dtype).transpose(1, 2)
    parts = (pixels[:, i : i + _QUERY_BLOCK] for i in range(0, pixels.shape[1], _QUERY_BLOCK))
    return torch.cat([(part @ candidates).argmax(-1) for part in parts], 1)


def gram(features: Tensor) -> Tensor:
    """Return the (N, C, C) cosines between the channels of (N, C, h, w) features."""
    with torch.autocast(features.device.type, enabled=False):  # the sums overflow fp16
        rows = features.flatten(2).to(torch.promote_types(features.dtype, torch.float32))
        lengths = rows.norm(dim=2, keepdim=True)
        return rows @ rows.transpose(1, 2) / (lengths * lengths.transpose(1, 2) + _EPS)
