"""Pillow's bicubic resizing of many crops of different sizes, in a fixed number of kernels."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor


def cut_out(images: Sequence[Tensor], boxes: np.ndarray) -> Tensor:
    """Return (N, H, 3, W) canvases with a crop at the top left of each. The rest is arbitrary.

    Args:
        images: Each (3, height, width).
        boxes: (N, 4) top, left, height and width.
    """
    _, heights, widths = np.array([image.shape for image in images]).T[..., None, None]
    tops, lefts, rows, columns = boxes.T[..., None, None]
    planes = heights * widths
    firsts = 3 * (planes.cumsum(0) - planes) + np.arange(3) * planes + lefts
    starts = firsts + (tops + np.minimum(np.arange(rows.max())[:, None], rows - 1)) * widths
    width = int(columns.max())
    values = torch.cat([*(image.flatten() for image in images), images[0].new_zeros(width)])
    return values.unfold(0, width, 1)[torch.from_numpy(starts).to(values.device)]


def resize(
    canvases: Tensor,
    shapes: np.ndarray,
    mirrored: np.ndarray,
    size: Sequence[int],
    dtype: torch.dtype,
) -> Tensor:
    """Return (N, *size, 3) 8-bit images for the crops on ``cut_out``'s canvases.

    Args:
        shapes: (N, 2) height and width of each crop.
        mirrored: (N, 2) whether to reverse its rows, and its columns.
        dtype: Of the matrix products. fp16 holds 8-bit values exactly.
    """
    count, height, _, width = canvases.shape
    down, across = (
        _weights(shapes[:, axis], mirrored[:, axis], side, size[axis], canvases.device).to(dtype)
        for axis, side in enumerate((height, width))
    )
    pixels = canvases.to(dtype, memory_format=torch.contiguous_format)
    # Pillow resizes the rows first, and goes back to 8 bits after each pass.
    pixels = (pixels.view(count, -1, width) @ across.mT).round_().clamp_(0, 255)
    pixels = (down @ pixels.view(count, height, -1)).round_().clamp_(0, 255)
    return pixels.view(count, size[0], 3, size[1]).mT.to(torch.uint8)


def _weights(
    lengths: np.ndarray, mirrored: np.ndarray, side: int, size: int, device: torch.device
) -> Tensor:
    """Return the (N, size, side) matrices that resize the first ``lengths`` of ``side`` pixels."""
    given = torch.tensor(np.stack([lengths, mirrored]), dtype=torch.float32, device=device)
    length, is_mirrored = given[..., None, None]
    places = torch.arange(size, device=device)[:, None] + 0.5
    centres = (is_mirrored * size - places).abs() * length / size
    stretch = (length / size).clamp(min=1)  # a wider filter is what antialiases
    taps = torch.arange(int(4 * max(side / size, 1)) + 2, device=device)
    sources = (centres - 2 * stretch).floor() + taps
    x = ((sources + 0.5 - centres) / stretch).abs().clamp(max=2)
    cubic = torch.where(x < 1, (1.5 * x - 2.5) * x * x + 1, 0.5 * (1 - x) * (2 - x) ** 2)
    cubic *= (sources >= 0) & (sources < length)
    matrices = cubic.new_zeros(len(lengths), size, side)
    return matrices.scatter_add_(2, sources.long().clamp(0, side - 1), cubic / cubic.sum(2, True))
