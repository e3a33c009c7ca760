"""Reading masks as people save them."""

import warnings

import numpy as np
from PIL import ExifTags, Image, ImageOps

from mmext.data.images import open_image

IGNORE = 255
"""The label of pixels that are neither trained on nor scored."""


def read_label_map(path: str, picture: str, classes: int) -> np.ndarray:
    """Return a mask of class numbers from 1, with 0 for background and ``IGNORE``.

    Raises:
        ValueError: Naming the file, if it does not fit its picture or holds another value.
    """
    values = _read_values(path, picture, colours=False)
    values = np.where(values == 2**16 - 1, IGNORE, values)
    unknown = values[(values < 0) | ((values > classes) & (values != IGNORE))]
    if len(unknown):
        raise ValueError(
            f"{path} holds the value {unknown[0]}, but there are {classes} classes. Masks hold 0 "
            f"for background, 1 to {classes} for the classes and {IGNORE} for ignored pixels."
        )
    return values.astype(np.uint8)


def read_binary_mask(path: str, picture: str) -> np.ndarray:
    """Return the mask of one class as 0, 1 and ``IGNORE``.

    White is foreground, and so is grey from 128. Where a single darker value marks the class, as
    1 does in a label map, a smaller area of white marks ignored pixels.

    Raises:
        ValueError: Naming the file, if it does not fit its picture or marks several classes.
    """
    values = _read_values(path, picture, colours=True)
    if values.max() > 255:
        values = np.where(values < 128, values, values * 255 // values.max())
    counts = np.bincount(values.ravel(), minlength=256)
    between = np.flatnonzero(counts[1:255]) + 1
    if len(between) == 1 and not counts[255] and counts[0]:
        return (values > 0).astype(np.uint8)
    if not len(between) or between[-1] >= 127:
        return (values >= 128).astype(np.uint8)
    if len(between) > 1 or counts[255] > counts[between[0]]:
        found = np.flatnonzero(counts).tolist()
        raise ValueError(f"{path} should mark one class, but holds the values {found}.")
    return np.where(values == 255, IGNORE, values > 0).astype(np.uint8)


def align(mask: Image.Image, picture: str, source: str) -> Image.Image:
    """Return ``mask`` upright, like its picture, which a camera may have stored on its side."""
    with open_image(picture) as image:
        stored, turn = image.size, image.getexif().get(ExifTags.Base.Orientation, 1)
    upright = stored[::-1] if turn in (5, 6, 7, 8) else stored
    if (
        turn in range(2, 9)
        and stored == upright
        and ExifTags.Base.Orientation not in mask.getexif()
    ):
        warnings.warn(
            f"{picture} is stored turned, and its size does not tell whether {source} is too. "
            "The mask is taken to fit the picture as viewers show it.",
            stacklevel=2,
        )
    mask = ImageOps.exif_transpose(mask)
    if mask.size != upright and mask.size == stored:  # drawn on the stored pixels
        mask.getexif()[ExifTags.Base.Orientation] = turn
        mask = ImageOps.exif_transpose(mask)
    if mask.size != upright:
        raise ValueError(
            f"{source} is {mask.width}x{mask.height}, but {picture} is {upright[0]}x{upright[1]}."
        )
    return mask


def _read_values(path: str, picture: str, colours: bool) -> np.ndarray:
    with open_image(path) as file:
        file.load()
    mask = align(file, picture, path)
    values = np.asarray(mask).astype(np.int32)
    if mask.mode == "P":
        # A palette that shows labels is in colour. One of greys is a grey file made smaller.
        palette = np.zeros((256, 3), np.int32)
        entries = np.reshape(mask.getpalette() or [], (-1, 3))
        palette[: len(entries)] = entries
        used = palette[np.bincount(values.ravel(), minlength=256) > 0]
        if (palette == palette[:, :1]).all() and len(np.unique(used)) == len(used) and used.any():
            return palette[values, 0]
        if not colours or len(set(palette[0])) == 1:
            return values
        values = palette[values]  # entry 0 is a colour, so it need not be the background
    if values.ndim == 2:
        return values
    if mask.mode.endswith("A"):
        values, alpha = values[..., :-1], values[..., -1]
        if colours and alpha.min() != alpha.max():  # a cut-out, or paint on a clear layer
            return alpha
    if not colours and (values != values[..., :1]).any():
        raise ValueError(f"{path} is in colour. Save the class numbers, as a grey or palette PNG.")
    brightest = values.max(-1)
    if colours and brightest.min() >= 128 and (values != values[0, 0]).any():
        raise ValueError(f"{path} has no dark background. Save the class as white on black.")
    return brightest
