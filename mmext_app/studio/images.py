"""Images and masks as a browser shows them."""

import base64

import cv2
import numpy as np

from mmext_svf.core.features import resized
from mmext_svf.core.overlays import PALETTE

_TINT = 125  # of 255


def shrunk(image: np.ndarray, side: int) -> np.ndarray:
    """Return an image whose longer side is at most ``side``."""
    scale = min(side / max(image.shape[:2]), 1)
    return resized(image, *(max(round(length * scale), 1) for length in image.shape[:2]))


def image_url(image: np.ndarray) -> str:
    return _data_url("jpeg", image)


def mask_url(values: np.ndarray, shape: tuple[int, ...]) -> str:
    """Return a label map as a clear layer, tinted and outlined, for an image of ``shape``."""
    values = cv2.resize(values, shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    colours = np.column_stack([PALETTE[:, ::-1], np.full(256, _TINT, np.uint8)])
    colours[0] = 0
    layer = colours[values.view(np.uint8)]
    pen = np.ones([2 + max(values.shape) // 1000] * 2, np.uint8)
    # The outline lies outside, where it hides no thin mask.
    layer[cv2.dilate(values, pen) != values] = 255
    return _data_url("png", layer)


def _data_url(kind: str, pixels: np.ndarray) -> str:
    encoded = cv2.imencode(f".{kind}", pixels)[1]
    return f"data:image/{kind};base64,{base64.b64encode(encoded.data).decode()}"
