"""The JPEG files that a GPU decodes as ``read_image`` does, and decoding them in batches."""

import logging
import multiprocessing
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import simplejpeg
import torch
from torch import Tensor
from torchvision.io import ImageReadMode, decode_jpeg

from mmext.data.images import open_image, orientation

_MOST_PIXELS = 2**25  # resizing takes up to 30 bytes of the device's memory for each
_BASELINE, _HUFFMAN, _SCAN, _END = b"\xff\xc0", b"\xff\xc4", b"\xff\xda", b"\xff\xd9"
# Each component's id and sampling, for 4:4:4, 4:2:2 and 4:2:0.
_LAYOUTS = [[(1, *luma), (2, 1, 1), (3, 1, 1)] for luma in ((1, 1), (2, 1), (2, 2))]


class Jpeg(NamedTuple):
    """A file's first image, with its height and width as stored, and its EXIF orientation."""

    content: bytearray
    shape: tuple[int, int]
    turn: int

    @property
    def upright_shape(self) -> tuple[int, int]:
        return (self.shape[1], self.shape[0]) if self.turn > 4 else self.shape


class PlainJpegs:
    """Picks out the undamaged baseline colour JPEGs among ``count`` files.

    Decoders agree only on those. Finding damage takes a third as long as decoding, so the
    checksums of sound files are kept, in memory that a loader's workers share.
    """

    def __init__(self, count: int) -> None:
        self._sound = multiprocessing.RawArray("I", count)

    def read(self, path: str, index: int) -> Jpeg | None:
        """Return None for any other file, which is left for ``read_image`` to read or refuse."""
        try:
            with open_image(path) as image:
                if not _is_ordinary_colour(image):
                    return None
                shape, turn = (image.height, image.width), orientation(image)
            content = _baseline_image(Path(path).read_bytes())
            checksum = zlib.crc32(content) | 1
            if self._sound[index] != checksum:
                # Pillow hides libjpeg's warnings, and fills in what a damaged file lacks.
                simplejpeg.decode_jpeg(content, "GRAY", min_height=1, min_width=1, strict=True)
                self._sound[index] = checksum
        except (OSError, ValueError):
            return None
        return Jpeg(content, shape, turn)


def _is_ordinary_colour(image: Any) -> bool:
    return (
        image.format in ("JPEG", "MPO")
        and image.width * image.height <= _MOST_PIXELS
        and [component[:3] for component in image.layer] in _LAYOUTS
        and image.info.get("adobe_transform", 1) == 1  # YCbCr
    )


def _baseline_image(file: bytes) -> bytearray:
    """Return the file without what follows its image, where phones put videos and depth maps."""
    at, markers = 2, set()
    while (marker := file[at : at + 2]).startswith(b"\xff") and marker != _SCAN:
        markers.add(marker)
        at += 2 + int.from_bytes(file[at + 2 : at + 4], "big")
    is_one_scan = marker == _SCAN and file[at + 4 : at + 5] == b"\x03"
    if not (is_one_scan and {_BASELINE, _HUFFMAN} <= markers):
        raise ValueError("It is no baseline JPEG.")
    return bytearray(memoryview(file)[: file.index(_END, at) + 2])


def decode_jpegs(files: Sequence[Tensor], device: torch.device) -> list[Tensor]:
    """Return (3, H, W) RGB images on ``device`` for the contents of ``PlainJpegs``' files.

    On a GPU this needs torchvision 0.19, and it waits for the current stream.
    """
    if device.type == "cuda":
        # nvjpeg writes at once, into memory that the allocator has taken back from tensors which
        # queued kernels have yet to read: https://github.com/pytorch/vision/pull/9606
        torch.cuda.current_stream(device).synchronize()
        try:
            return decode_jpeg(list(files), ImageReadMode.RGB, device)
        except RuntimeError as error:  # one file that it does not support fails them all
            logging.getLogger(__name__).warning("The CPU decodes %d JPEGs: %s", len(files), error)
    return [decode_jpeg(file, ImageReadMode.RGB).to(device) for file in files]
