"""Reading images as people save them."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import cv2
import numpy as np
from PIL import Image, ImageOps

MAX_PIXELS = 250_000_000
"""Above the 200 megapixels of the largest phone cameras."""

_PILLOW_LIMIT = threading.Lock()


@contextmanager
def open_image(path: str | os.PathLike[str]) -> Iterator[Image.Image]:
    """Open a picture without decoding it yet.

    Raises:
        ValueError: Naming the file, if it is damaged, is no picture or passes ``MAX_PIXELS``.
    """
    try:
        with _PILLOW_LIMIT:  # Pillow's own limit is below real photos, and is a global
            usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
            try:
                image = Image.open(path)
            finally:
                Image.MAX_IMAGE_PIXELS = usual
        with image:
            if image.width * image.height > MAX_PIXELS:
                size = f"{image.width}x{image.height}"
                raise ValueError(f"{path} is {size}; the limit is {MAX_PIXELS:,} pixels.")
            yield image
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        if isinstance(error, ValueError) and str(path) in str(error):
            raise
        raise ValueError(f"Cannot read {path}: {error}") from None


def read_image(path: str | os.PathLike[str]) -> np.ndarray:
    """Return a picture as upright 8-bit BGR. Transparency is ignored."""
    with open_image(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))  # Pillow would clip
        elif image.mode in ("I", "F"):
            raise ValueError(f"{path} has 32-bit values of unknown range. Save it with 8 or 16.")
        return cv2.cvtColor(np.asarray(image.convert("RGB")), cv2.COLOR_RGB2BGR)
