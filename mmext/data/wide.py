"""Recognising and decoding 16-bit images."""

from typing import Any

import cv2
import numpy as np
from PIL import ExifTags, Image

_TAGS = ExifTags.Base


def is_wide_grey(image: Image.Image) -> bool:
    if image.mode == "I":  # which Pillow also uses for 32 bits
        return image.format == "PPM" or _is_wide_tiff(image)
    return image.mode.startswith("I;16")


def is_wide_colour(image: Any, high_bytes_do: bool = False) -> bool:
    """Say whether a file that is not decoded yet holds more than Pillow would give.

    Args:
        high_bytes_do: Whether only those are wanted, which Pillow gives for most files.
    """
    if image.mode not in ("RGB", "RGBA") or not image.tile:
        return False
    codec, _, _, layout = image.tile[0]
    if high_bytes_do and not (codec == "raw" and _is_planar(image)):
        return False
    is_wide_png = image.format == "PNG" and ";16" in layout
    return is_wide_png or _is_wide_tiff(image) or (codec, layout) == ("ppm", ("RGB", 2**16 - 1))


def wide_pixels(image: Image.Image, path: object) -> np.ndarray:
    """Return (H, W, C) grey, RGB or RGBA. Colours come from ``path``, through OpenCV."""
    if is_wide_grey(image):
        return np.asarray(image)[..., None]
    if _is_planar(image):  # OpenCV would scramble it
        raise ValueError("Its 16-bit colours are in separate planes. Save them interleaved.")
    pixels = cv2.imdecode(np.fromfile(str(path), np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("The file is damaged.")
    return cv2.cvtColor(pixels, cv2.COLOR_BGRA2RGBA if image.mode == "RGBA" else cv2.COLOR_BGR2RGB)


def _is_wide_tiff(image: Image.Image) -> bool:
    return 16 in getattr(image, "tag_v2", {}).get(_TAGS.BitsPerSample, ())


def _is_planar(image: Image.Image) -> bool:
    return getattr(image, "tag_v2", {}).get(_TAGS.PlanarConfiguration) == 2
