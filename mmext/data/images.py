"""Reading images as people save them."""

import os
import struct
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeGuard

import cv2
import numpy as np
import pillow_avif  # noqa: F401
import pillow_heif
from PIL import ExifTags, Image, ImageSequence
from PIL.JpegImagePlugin import JpegImageFile

from mmext.data.arrays import as_pixels, is_16_bit
from mmext.data.transparency import background
from mmext.data.value_ranges import FULL, ValueRange, count_values, to_8_bits, used_range
from mmext.data.wide import is_wide_colour, is_wide_grey, wide_pixels

MAX_PIXELS = 250_000_000
"""Above the 200 megapixels of the largest phone cameras."""

Source = Any
"""A path, a PIL image, or an array or tensor as ``as_pixels`` takes it."""

_TAGS = ExifTags.Base
_BAND = 2**22  # pixels that are converted at once
_ANIMATED = ("AVIF", "GIF", "PNG", "WEBP")  # a phone's MPO or HEIC has one main image
_DAMAGE = (EOFError, OSError, RuntimeError, SyntaxError, ValueError, struct.error, cv2.error)
_PILLOW_LIMIT = threading.RLock()


def _read_dpi(image: JpegImageFile, read: Any = JpegImageFile._read_dpi_from_exif) -> None:
    with suppress(IndexError):  # from a mistyped resolution, for which Pillow refuses the photo
        read(image)


JpegImageFile._read_dpi_from_exif = _read_dpi  # type: ignore[method-assign,assignment]
# Importing pillow_avif has done the same for AVIF, which conda-forge's Pillow lacks.
pillow_heif.register_heif_opener()


@dataclass(frozen=True)
class Rendering:
    """How files become 8-bit colour. The fields are options at the top level of a config.

    Attributes:
        value_range: The 16-bit values that become black and white. Runs and inferencers measure
            it on all their images; otherwise each image has its own.
        ignore_alpha: Take the colours as stored, also where they are transparent.
        first_frame: Read the first page or frame of a file that has several, instead of refusing.
    """

    value_range: ValueRange | None = None
    ignore_alpha: bool = False
    first_frame: bool = False

    def __post_init__(self) -> None:
        ends: Any = self.value_range
        if ends is not None:
            is_pair = isinstance(ends, list | tuple) and [*map(type, ends)] == [int, int]
            if not (is_pair and -(2**15) <= ends[0] < ends[1] <= FULL[1]):
                raise ValueError(f"value_range is two rising 16-bit values, as 0,4095; got {ends}.")
            object.__setattr__(self, "value_range", tuple(ends))

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Make this the default of ``read_image``, in this thread."""
        token = _RENDERING.set(self)
        try:
            yield
        finally:
            _RENDERING.reset(token)


_RENDERING: ContextVar[Rendering] = ContextVar("rendering")


def is_path(source: Source) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(source, str | os.PathLike)


@contextmanager
def open_image(path: str | os.PathLike[str]) -> Iterator[Image.Image]:
    """Open an image without decoding it yet. Of its EXIF tags, only the orientation is kept.

    Raises:
        ValueError: Naming the file, if it is damaged, is no image or passes ``MAX_PIXELS``.
    """
    try:
        with _without_pillows_limit():
            image = Image.open(path)
        with image, _decodable(image, path):
            image.filename = ""  # Pillow would map the file, which scrambles a turned TIFF
            if "exif" in image.info:
                _drop_other_tags(image)
            yield image
    except _DAMAGE as error:
        if isinstance(error, ValueError) and str(path) in str(error):
            raise
        raise ValueError(f"Cannot read {path}: {error}") from None


def read_image(source: Source, rendering: Rendering | None = None) -> np.ndarray:
    """Return an image as upright 8-bit BGR, on a plain background where it is transparent.

    Raises:
        ValueError: Naming the file, if it cannot be read or holds several images.
    """
    pixels, turn = _decode(source, rendering or _RENDERING.get(Rendering()))
    if turn > 4:
        pixels = cv2.transpose(pixels)
    axis = (None, 1, -1, 0)[(turn - 1) % 4]
    return pixels if axis is None else cv2.flip(pixels, axis, pixels)


def orientation(image: Image.Image) -> int:
    """Return the EXIF orientation that is left to undo. The decoders themselves turn a TIFF."""
    turn: Any = 1 if image.format == "TIFF" else image.getexif().get(_TAGS.Orientation)
    return int(turn) if turn in range(1, 9) else 1


def is_wide(source: Source) -> bool:
    """Say whether an image has 16 bits, without decoding it."""
    if _is_array(source):
        return is_16_bit(source)
    with _opened(source) as (image, path):
        return is_wide_grey(image) or (path is not None and is_wide_colour(image))


def wide_counts(source: Source) -> np.ndarray:
    """Return the histogram of an image that ``is_wide``."""
    if _is_array(source):
        return count_values(as_pixels(source))
    with _opened(source) as (image, path):
        return count_values(wide_pixels(image, path))


def _is_array(source: Source) -> bool:
    if is_path(source) or isinstance(source, Image.Image):
        return False
    if not (isinstance(source, np.ndarray) or hasattr(source, "detach")):
        raise TypeError(f"An image is a path, array, tensor or PIL image; got {type(source)}.")
    return True


@contextmanager
def _opened(source: Source) -> Iterator[tuple[Image.Image, object]]:
    """Yield an image with the file whose first frame it is, if any."""
    if is_path(source):
        with open_image(source) as image:
            yield image, source
    elif source.format in ("PNG", "PPM", "TIFF") and source.tile and source.filename:
        with open_image(source.filename) as image:  # not yet decoded, so it is still its file
            image.seek(source.tell())
            yield image, None if source.tell() else source.filename
    else:
        with _decodable(source, "The image"):
            yield source, None


@contextmanager
def _without_pillows_limit() -> Iterator[None]:
    """Pillow's own limit is below real photos, and is a global."""
    with _PILLOW_LIMIT:
        usual, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = usual


def _decodable(image: Image.Image, name: object) -> AbstractContextManager[None]:
    """Apply our limit. Pillow applies its own once more when it decodes a TIFF."""
    pixels = image.width * image.height
    if pixels > MAX_PIXELS:
        size = f"{image.width}x{image.height}"
        raise ValueError(f"{name} is {size}; the limit is {MAX_PIXELS:,} pixels.")
    with _PILLOW_LIMIT:
        is_large = pixels > (Image.MAX_IMAGE_PIXELS or MAX_PIXELS)
    return _without_pillows_limit() if is_large else nullcontext()


def _drop_other_tags(image: Image.Image) -> None:
    """Turning an image writes its tags again, which fails on one that a camera has mistyped."""
    with suppress(*_DAMAGE):
        image.getexif()
    exif = image.getexif()  # empty, if that failed
    for tag in set(exif) - {_TAGS.Orientation}:
        del exif[tag]


def _has_more_frames(image: Any) -> bool:
    if image.format != "TIFF" or not image.is_animated:
        return image.format in _ANIMATED and image.is_animated
    later: Iterator[Any] = islice(ImageSequence.Iterator(image), 1, None)
    # The lowest bit marks a thumbnail, or a level of a pyramid.
    found = any(not page.tag_v2.get(_TAGS.NewSubfileType, 0) & 1 for page in later)
    image.seek(0)
    return found


def _decode(source: Source, rendering: Rendering) -> tuple[np.ndarray, int]:
    """Return BGR as it is stored, and its EXIF orientation."""
    if _is_array(source):
        return _as_bgr(_narrowed(as_pixels(source), rendering), rendering), 1
    with _opened(source) as (image, path):
        if is_path(source) and not rendering.first_frame and _has_more_frames(image):
            raise ValueError(
                f"{source} has several pages or frames. Save each as a file, or set "
                "first_frame=True in --cfg-options to read only the first."
            )
        shown = image
        if is_wide_grey(image) or (path and is_wide_colour(image, rendering.value_range == FULL)):
            shown = _narrowed(wide_pixels(image, path), rendering)
        elif image.mode in ("I", "F"):
            raise ValueError("It has 32-bit values of unknown range. Save it with 8 or 16 bits.")
        return _as_bgr(shown, rendering), orientation(image)


def _narrowed(pixels: np.ndarray, rendering: Rendering) -> Image.Image:
    if pixels.itemsize > 1:
        pixels = to_8_bits(pixels, rendering.value_range or used_range(count_values(pixels)))
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def _as_bgr(image: Image.Image, rendering: Rendering) -> np.ndarray:
    """Convert in bands, so that a large image is not held several times over."""
    image.load()
    is_clear = image.has_transparency_data and not rendering.ignore_alpha
    behind = background(image) if is_clear else None
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    rows = max(_BAND // image.width, 1)
    for top in range(0, image.height, rows):
        box = (0, top, image.width, min(top + rows, image.height))
        band = image if rows >= image.height else image.crop(box)
        if behind:
            band = Image.alpha_composite(Image.new("RGBA", band.size, behind), band.convert("RGBA"))
        band = band if band.mode == "RGB" else band.convert("RGB")
        cv2.cvtColor(np.asarray(band), cv2.COLOR_RGB2BGR, pixels[top : top + rows])
    return pixels
