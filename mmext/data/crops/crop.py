"""A crop, and cutting crops out of their frames."""

import re
import threading
import unicodedata
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmext.data.images import read_image
from mmext.data.masks import upright_size
from mmext.messages import name_some

Box = tuple[int, int, int, int]
"""Left, top, right and bottom in pixels, the last two exclusive."""

UNKNOWN = "-1"
"""The identity that Market-1501's file names give to junk."""

# What pandas, R, Excel and databases write for no value. "Na" and "Nan" are people's names.
_NO_VALUE = re.compile(r"|NA|na|NaN|nan|NAN|-1|[-?]|(?i:#?n/a|<na>|null|none|unknown)")
_UNBOUNDED = (2**31, 2**31)
_CACHE_BYTES = 2**28
_CACHE_LOCK = threading.Lock()  # a lock of its own would keep a Cutter from being sent to a worker


class Crop(NamedTuple):
    """An image of one subject. None stands for what is unknown.

    Attributes:
        path: The crop's file or, with ``box``, its frame's.
        tracklet: Shared by the crops that a tracker linked, and by no others.
        box: Where it is in the frame.
        video: One camera's recording, within which frame numbers can be compared.
        frame: When it was taken.
        mot_values: What follows the id on its line of MOT text: the exact box, the score and so on.
    """

    path: str
    identity: int | str | None = None
    camera: int | str | None = None
    tracklet: str | None = None
    box: Box | None = None
    video: str | None = None
    frame: int | None = None
    mot_values: tuple[float, ...] = ()

    def __str__(self) -> str:
        return f"{self.path} {list(self.box)}" if self.box else self.path

    @property
    def label(self) -> int | str | None:
        """The identity that the user gave it, as opposed to one that only stands for its track."""
        return None if self.identity in (self.tracklet, UNKNOWN) else self.identity

    @property
    def place(self) -> tuple[str, tuple[int, ...]]:
        """What tells it from other crops. Sorting by it keeps those of a frame together."""
        return self.path, self.box or ()


class Reading(NamedTuple):
    """The crops of one split.

    Attributes:
        doubt: Why the identities were left unknown, and the option that would settle them.
    """

    crops: list[Crop]
    doubt: str = ""


def label_of(text: str, legacy: bool = False) -> str | None:
    """Return an identity, camera or track as written, or None where the text stands for none.

    Args:
        legacy: Only empty text does, as in the first release.
    """
    if not legacy:
        text = unicodedata.normalize("NFKC", text)  # no-break spaces, and accents as macOS has them
    text = re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)  # a column with gaps is exported with 7 as 7.0
    return None if not text or (not legacy and _NO_VALUE.fullmatch(text)) else text


def frame_of(text: str | None) -> int | None:
    """Return the number in a text such as ``12`` or ``frame_0012``, if it has just one."""
    numbers = re.findall(r"\d+", text or "")
    return int(numbers[0]) if len(numbers) == 1 else None


def frame_size(path: str) -> tuple[int, int] | None:
    """Return the width and height, or None for a damaged frame, which is named when it is read."""
    try:
        return upright_size(path)[0]
    except ValueError:
        return None


def box_within(corners: Sequence[float], size: tuple[int, int] | None) -> Box | None:
    """Round and clip a box to a frame's (width, height). Return None if no pixel is left."""
    left, top, right, bottom = (
        min(max(round(value), 0), limit)
        for value, limit in zip(corners, 2 * (size or _UNBOUNDED), strict=True)
    )
    return (left, top, right, bottom) if left < right and top < bottom else None


def check_cameras(crops: Sequence[Crop], remedy: str) -> None:
    """Refuse crops of which only some have a camera: dropping the others' changes the results."""
    unknown = [crop.path for crop in crops if crop.camera is None]
    if 0 < len(unknown) < len(crops):
        known = next(Path(crop.path).name for crop in crops if crop.camera is not None)
        raise ValueError(
            f"Names such as {known} give the camera, but these do not: {name_some(unknown, 3)}. "
            f"Rename them, or {remedy} to use no cameras."
        )


def numbered(names: Iterable[Any]) -> dict[Any, int]:
    """Number the distinct names from 0 in sorted order, with -1 for None."""
    known = sorted(set(names) - {None}, key=lambda name: (isinstance(name, str), name))
    return {None: -1, **{name: i for i, name in enumerate(known)}}


class Cutter:
    """Reads crops. Decoding a frame cuts all its boxes, and the latest 256 MB of them are kept.

    Threads may share it.

    Args:
        crops: All that may be asked for.
        read: Decodes a file.
    """

    def __init__(
        self, crops: Iterable[Crop], read: Callable[[str], np.ndarray] = read_image
    ) -> None:
        self._read = read
        self._boxes: dict[str, list[Box]] = defaultdict(list)
        for crop in crops:
            if crop.box:
                self._boxes[crop.path].append(crop.box)
        self._frames: OrderedDict[str, dict[Box, np.ndarray]] = OrderedDict()
        self._bytes = 0

    def __call__(self, crop: Crop) -> np.ndarray:
        if not crop.box:
            return self._read(crop.path)
        if (cuts := self._frames.get(crop.path)) is None:
            frame, boxes = self._read(crop.path), self._boxes[crop.path]
            cuts = {b: frame[b[1] : b[3], b[0] : b[2]].copy() for b in boxes}
        self._keep(crop.path, cuts)
        cut, (left, top, right, bottom) = cuts[crop.box], crop.box
        if cut.shape[:2] != (bottom - top, right - left):
            raise ValueError(f"{crop.path} is smaller than the frame that its boxes are for.")
        return cut.copy()

    def _keep(self, path: str, cuts: dict[Box, np.ndarray]) -> None:
        with _CACHE_LOCK:
            if path not in self._frames:
                self._frames[path] = cuts
                self._bytes += _size(cuts)
            self._frames.move_to_end(path)
            while self._bytes > _CACHE_BYTES and len(self._frames) > 1:
                self._bytes -= _size(self._frames.popitem(last=False)[1])


def _size(cuts: dict[Box, np.ndarray]) -> int:
    return sum(cut.nbytes for cut in cuts.values())
