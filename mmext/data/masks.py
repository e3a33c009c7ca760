"""Reading masks as people save them."""

import re
import warnings
from contextlib import suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageColor, ImageOps

from mmext.data.arrays import as_array
from mmext.data.images import Source, is_path, open_image
from mmext.data.legends import Colour, Legend, find_legend
from mmext.data.paint import count_colours, flat_colours, has_colour, nearer_to, without_alpha
from mmext.messages import name_some

IGNORE = 255
"""The label of pixels that are neither trained on nor scored."""

WHITE = "#ffffff"

_VOC_VOID = (224, 224, 192)
_SURROUNDS = 0.75  # of the border: the colour that has more may well be the background
_HOW_TO_PICK = "as the --name of segment, or as the data sets' foreground"


class AmbiguousMask(ValueError):
    """A mask does not say which of its parts is the class."""


def read_label_map(mask: Source, image: Source, legend: Legend) -> np.ndarray:
    """Return a mask of class numbers from 1, with 0 for background and ``IGNORE``.

    Raises:
        ValueError: Naming the file, if it does not fit its image or holds another value.
    """
    return _labels(_open(mask, image), legend, _describe(mask, "mask"))


def read_binary_mask(
    mask: Source,
    image: Source,
    name: str | None = None,
    *,
    legend: Legend | None = None,
    foreground: int | str | None = None,
) -> np.ndarray:
    """Return the mask of one class as 0, 1 and ``IGNORE``.

    The class is the brighter of two colours, or paint on white or on a clear layer. Where a low
    value marks it, as 1 does in a label map, a smaller area of 255 marks ignored pixels.

    Args:
        name: The class. It picks from a label map if the legend has it, or if it is a value, or a
            colour such as ``#ff0000``.
        legend: Default: the one in the mask's folder or in the two above.
        foreground: The value or colour of the class. ``WHITE`` only settles what is in doubt, so
            that it also suits masks of 0 and 1.

    Raises:
        ValueError: Naming the file, if it does not fit its image or leaves the class open.
    """
    drawn, source = _open(mask, image), _describe(mask, "mask")
    if foreground is None and name and re.fullmatch("#[0-9a-fA-F]{6}", name):
        foreground = name
    if foreground not in (None, WHITE):
        return _pick(drawn, foreground, source)
    place = Path(mask).absolute() if is_path(mask) else Path()
    if name and not legend:
        with suppress(OSError, ValueError):  # a file of that name may be for something else
            legend = find_legend(*place.parents[:3])
    labelled = _by_legend(drawn, legend, name) if legend and name in legend.names else None
    if labelled is not None and (labelled == 1).any():
        return labelled
    # A mask that holds another class alone is no mask of this one, unless it is filed as that.
    if legend and labelled is not None and name not in (*place.parts, place.stem):
        raise ValueError(f"{source} shows other classes of {legend.file}, but not {name}.")
    try:
        return _binary(drawn, source)
    except AmbiguousMask:
        if labelled is not None:
            return labelled
        if foreground is not None:
            return _pick(drawn, foreground, source)
        if name and name.isdecimal() and ((picked := _pick(drawn, name, source)) == 1).any():
            return picked
        raise


def upright_size(image: Source, header_only: bool = False) -> tuple[tuple[int, int], int]:
    """Return the width and height that viewers show, and the EXIF orientation.

    Args:
        header_only: Do not decode a PNG for the rare orientation that comes after its pixels.
    """
    if is_path(image):
        with open_image(image) as opened:
            return upright_size(opened, header_only)
    if isinstance(image, Image.Image):
        exif = Image.Image.getexif(image) if header_only else image.getexif()
        turn = exif.get(ExifTags.Base.Orientation, 1)
        turn = int(turn) if turn in range(1, 9) else 1
        swaps = turn > 4 and image.format != "TIFF"  # which Pillow itself turns
        return (image.size[::-1] if swaps else image.size), turn
    height, width = image.shape[:2] if isinstance(image, np.ndarray) else image.shape[-2:]
    return (width, height), 1


def _align(mask: Image.Image, image: Source, source: str) -> Image.Image:
    """Return ``mask`` upright, like its image, which a camera may have stored on its side."""
    upright, turn = upright_size(image)
    stored = upright[::-1] if turn > 4 else upright
    name = _describe(image, "image")
    if turn > 1 and stored == upright and ExifTags.Base.Orientation not in mask.getexif():
        warnings.warn(
            f"{name} is stored turned, and its size does not tell whether {source} is too. "
            "The mask is taken to fit the image as viewers show it.",
            stacklevel=2,
        )
    mask = ImageOps.exif_transpose(mask)
    if mask.size != upright and mask.size == stored:  # drawn on the stored pixels
        mask.getexif()[ExifTags.Base.Orientation] = turn
        mask = ImageOps.exif_transpose(mask)
    if mask.size != upright:
        raise ValueError(
            f"{source} is {mask.width}x{mask.height}, but {name} is {upright[0]}x{upright[1]}."
        )
    return mask


def _describe(source: Source, what: str) -> str:
    return str(source) if is_path(source) else f"the given {what}"


def _open(mask: Source, image: Source) -> Image.Image:
    if is_path(mask):
        with open_image(mask) as drawn:
            if _has_pages(drawn) and not _has_pages(image):
                raise ValueError(f"{mask} has several pages. Save the classes in one label map.")
            drawn.load()
    else:
        drawn = mask if isinstance(mask, Image.Image) else _from_array(mask)
    return _align(drawn, image, _describe(mask, "mask"))


def _has_pages(source: Source) -> bool:
    if is_path(source):
        with open_image(source) as image:
            return _has_pages(image)
    return getattr(source, "format", None) == "TIFF" and source.is_animated


def _from_array(mask: Source) -> Image.Image:
    if not isinstance(mask, np.ndarray):  # a tensor has its channels first
        mask = as_array(mask.movedim(0, -1) if mask.ndim == 3 else mask)
    if mask.ndim == 3 and mask.shape[2] == 1:
        mask = mask[..., 0]
    if mask.ndim == 2:
        kind = (
            np.float32 if mask.dtype.kind == "f" else np.uint8 if mask.itemsize == 1 else np.int32
        )
        return Image.fromarray(mask.astype(kind))
    if mask.ndim != 3 or mask.shape[2] > 4 or mask.dtype != np.uint8:
        raise ValueError(f"A mask is (height, width) or 8-bit RGB; got {mask.dtype} {mask.shape}.")
    return Image.fromarray(mask)


def _pixels(image: Image.Image, source: str, indices: bool) -> np.ndarray:
    """Return (height, width) whole numbers, or RGB if the mask is in colour.

    Args:
        indices: Whether a colour palette's indices are the values even if entry 0 is a colour.
    """
    if image.mode == "P":
        # A palette that shows labels is in colour. One of greys is a grey file made smaller.
        palette = np.zeros((256, 3), np.uint8)
        entries = np.reshape(image.getpalette() or [], (-1, 3))
        palette[: len(entries)] = entries
        used = palette[np.flatnonzero(image.histogram())]
        if not has_colour(palette) and len(np.unique(used)) == len(used) and used.any():
            return palette[np.asarray(image), 0]
        if indices or (not has_colour(palette[0]) and palette[0, 0] < 128):
            return np.asarray(image)
        image = image.convert("RGBA")
    if image.mode == "F":
        values = np.asarray(image)
        if (values == values.round()).all():
            return values.astype(np.int32)
        if indices or not 0 <= values.min() <= values.max() <= 1:
            raise ValueError(f"{source} holds fractions, not class numbers.")
        return (values >= 0.5).astype(np.uint8)
    if image.mode.startswith("I") or image.mode == "L":
        return np.asarray(image)
    if image.mode == "1":
        return np.asarray(image.convert("L")) // (255 if indices else 1)
    pixels = without_alpha(image, keep_colours=indices)
    return pixels if pixels.ndim == 2 or has_colour(pixels) else pixels[..., 0]


def _labels(image: Image.Image, legend: Legend, source: str) -> np.ndarray:
    values = _pixels(image, source, indices=True)
    if legend.colours and image.mode in ("P", "L", "RGB", "RGBA", "LA"):
        colours = {_VOC_VOID: IGNORE, **legend.colours}
        shown = values if values.ndim == 3 else without_alpha(image, keep_colours=True)
        found = count_colours(shown)
        unknown = [colour for colour in found if colour not in colours]
        if not unknown:
            return _by_colour(shown, {colour: colours[colour] for colour in found})
        if values.ndim == 3:
            raise ValueError(f"{source} has the colour {unknown[0]}, which {legend.file} lacks.")
    if values.ndim == 3:
        raise ValueError(
            f"{source} is in colour. Save the class numbers as a grey or palette PNG, or give the "
            "colours in a labelmap.txt, in lines like 'cat:128,0,0::'."
        )
    known = {-1: IGNORE, IGNORE: IGNORE, 2**16 - 1: IGNORE, **legend.values}
    present = _present(values)
    if stray := [value for value in present if value not in known]:
        raise ValueError(
            f"{source} holds the value {stray[0]}, but there are {len(legend.names)} classes. "
            f"Masks hold 0 for background, the classes from 1 and {IGNORE} for ignored pixels."
        )
    table = np.zeros(max(present[-1], 0) + 2, np.uint8)  # the last entry serves -1
    table[present] = [known[value] for value in present]
    return table[values]


def _by_colour(pixels: np.ndarray, labels: dict[Colour, int]) -> np.ndarray:
    found = np.zeros(pixels.shape[:2], np.uint8)
    for colour, label in labels.items():
        if label:
            found[cv2.inRange(pixels, np.array(colour), np.array(colour)) > 0] = label
    return found


def _by_legend(image: Image.Image, legend: Legend, name: str) -> np.ndarray | None:
    """Return one class of a label map, or ``None`` if the mask is no label map of this legend."""
    try:
        labels = _labels(image, legend, "")
    except ValueError:
        return None
    if set(_present(labels)) <= {0, IGNORE}:
        return None
    return _only(labels, legend.names.index(name) + 1)


def _only(values: np.ndarray, value: int) -> np.ndarray:
    found = (values == value).astype(np.uint8)
    if 0 < value < IGNORE:
        found[values == IGNORE] = IGNORE
    return found


def _present(values: np.ndarray) -> list[int]:
    if values.dtype == np.uint8:  # several times faster than sorting
        return np.flatnonzero(Image.fromarray(values).histogram()).tolist()
    return np.unique(values).tolist()


def _pick(image: Image.Image, wanted: object, source: str) -> np.ndarray:
    """Return the part of a mask that has a value, or is nearer to a colour than to any other."""
    if str(wanted).isdecimal():
        values = _pixels(image, source, indices=True)
        if values.ndim == 3:
            raise ValueError(
                f"{source} is in colour: give a colour such as '#ff0000', not {wanted}."
            )
        return _only(values, int(str(wanted)))
    colour = ImageColor.getrgb(str(wanted))[:3]
    pixels = without_alpha(image, keep_colours=True)
    return nearer_to(pixels, colour, flat_colours(pixels))


def _binary(image: Image.Image, source: str) -> np.ndarray:
    pixels = _pixels(image, source, indices=False)
    if pixels.ndim == 3:
        return _painted(pixels, source)
    present = _present(pixels)
    if present[0] < 0:
        raise ValueError(f"{source} holds the negative value {present[0]}.")
    if (top := present[-1]) > 255:
        pixels = np.where(pixels < 128, pixels, pixels.astype(np.int64) * 255 // top)
    greys = pixels.astype(np.uint8, copy=False)
    counts = Image.fromarray(greys).histogram()
    between = [value for value in range(1, 255) if counts[value]]
    if len(between) == 1 and not counts[255] and (counts[0] or between[0] < 127):
        return (greys > 0).astype(np.uint8)
    if not between or between[-1] >= 127:
        return _painted(greys[..., None], source)
    if len(between) > 1 or counts[255] > counts[between[0]]:
        raise _several(source, "values", [str(value) for value in present])
    return _only(greys, between[0])


def _painted(pixels: np.ndarray, source: str) -> np.ndarray:
    """Read (height, width, channels) of two colours, with whatever blends of them."""
    colours = flat_colours(pixels)
    if len(colours) > 2:
        if pixels.shape[2] == 1:
            raise _several(source, "values", [str(value) for (value,) in colours])
        raise _several(source, "colours", [f"#{bytes(colour).hex()}" for colour in colours])
    if len(colours) == 1:
        return np.full(pixels.shape[:2], max(colours[0]) >= 128, np.uint8)
    dark, bright = colours
    found = nearer_to(pixels, bright, colours)
    surrounds = np.concatenate([found[0], found[-1], found[:, 0], found[:, -1]]).mean() > _SURROUNDS
    is_white = min(bright) >= 192
    if surrounds and is_white and max(dark) - min(dark) >= 64:  # paint on white paper
        return 1 - found
    if (surrounds and is_white) or max(dark) >= 128:
        first, second = (f"'#{bytes(colour * (3 // len(colour))).hex()}'" for colour in colours)
        raise AmbiguousMask(
            f"{source} has no dark background, so the class could be {first} or {second}. Give "
            f"its colour, {_HOW_TO_PICK}."
        )
    return found


def _several(source: str, what: str, found: list[str]) -> AmbiguousMask:
    return AmbiguousMask(
        f"{source} should mark one class, but holds the {what} {name_some(found)}. Give the "
        f"class's {what[:-1]}, {_HOW_TO_PICK}. Its name serves too, if a classes.txt or "
        "labelmap.txt lies beside the mask."
    )
