"""Choosing what shows through the clear parts of an image."""

import cv2
import numpy as np
from PIL import Image

_SIDE = 1024  # of the sample that decides
_NEIGHBOURS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
_LIGHT, _DARK = 208, 48
_TELLING = 0.2  # the share of a drawing that must not vanish


def background(image: Image.Image) -> str | None:
    """Return white, as paper is, or a darker colour if the drawing would vanish on white.

    An alpha channel that is the same everywhere is unused, and gets None.
    """
    size = (min(image.width, _SIDE), min(image.height, _SIDE))
    sample = np.asarray(image.resize(size, Image.Resampling.NEAREST).convert("RGBA"))
    alpha = np.ascontiguousarray(sample[..., 3])
    if alpha.min() == alpha.max() and (size == image.size or not alpha.max()):
        return None
    drawn = alpha > alpha.max() // 2
    rim = drawn & (cv2.erode(alpha, _NEIGHBOURS) <= alpha.max() // 2)
    if not rim.any():
        return "white"
    # White inside a dark outline shows on white, and so does a photo with a white fringe.
    if min((sample[part, :3].min(1) >= _LIGHT).mean() for part in (drawn, rim)) < _TELLING:
        return "white"
    return "black" if (sample[rim, :3].max(1) <= _DARK).mean() < _TELLING else "grey"
