"""Moving the edges of a coarse prediction onto the image's own edges."""

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mmext_svf.core.features import resized
from mmext_svf.core.tiles import side_of

_SIDE = 192
_DILATIONS = (1, 3, 9)
_ROUNDS = 14
_COLOUR_SCALE = 2.0  # in Lab


def follow_colours(probabilities: Tensor, image: np.ndarray) -> Tensor:
    """Enlarge (K, h, w) probabilities, and average each pixel's over neighbours of its colour.

    Args:
        image: 8-bit BGR, which the cells tile.
    """
    scale = min(_SIDE / side_of(image.shape), 1)
    size = [max(round(side * scale), 1) for side in image.shape[:2]]
    lab = cv2.cvtColor(resized(image, *size).astype(np.float32) / 255, cv2.COLOR_BGR2Lab)
    colours = torch.from_numpy(lab).permute(2, 0, 1).contiguous()
    distances = torch.stack([(other - colours).square_().sum(0) for other in _neighbours(colours)])
    weights = distances.sqrt_().div_(-_COLOUR_SCALE).softmax(0)
    planes = F.interpolate(probabilities[None], size, mode="bilinear")[0]
    for _ in range(_ROUNDS):
        others, planes = _neighbours(planes), torch.zeros_like(planes)
        for weight, other in zip(weights, others, strict=True):
            planes.addcmul_(weight, other)
    # Averaging drains a small object into its surroundings, which must not erase it.
    peaks = probabilities.amax((1, 2), keepdim=True)
    return planes * (peaks / planes.amax((1, 2), keepdim=True).clamp_min(1e-6))


def _neighbours(planes: Tensor) -> list[Tensor]:
    """Return (C, H, W) planes shifted in eight directions by each dilation."""
    reach, (height, width) = max(_DILATIONS), planes.shape[1:]
    padded = F.pad(planes, (reach,) * 4, "replicate")
    return [
        padded[:, reach + down :, reach + across :][:, :height, :width]
        for step in _DILATIONS
        for down in (-step, 0, step)
        for across in (-step, 0, step)
        if down or across
    ]
