"""What the inferencers take."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from mmext.data.files import find_images
from mmext.data.images import Source, is_path
from mmext.io.checkpoints import StrPath

ImagePaths = StrPath | Sequence[StrPath]
"""An image file, a folder that is searched at any depth, or several files."""

Inputs = ImagePaths | Source | Iterable[Source]
"""``ImagePaths``, an image in memory, several of any kind, or a batch as one array or tensor."""


def list_pictures(inputs: ImagePaths) -> list[Path]:
    """Return a folder's images at any depth, sorted. Files are returned as they are given."""
    if isinstance(inputs, Sequence) and not isinstance(inputs, str):
        return [Path(path) for path in inputs]
    path = Path(inputs).expanduser()
    return [path] if path.is_file() else [path / name for name in find_images(path)]


def list_inputs(inputs: Inputs) -> list[Source]:
    """Return the single images, in the order of the results. Files are given as ``Path``."""
    if is_path(inputs):
        return list_pictures(inputs)
    is_one = not isinstance(inputs, Iterable) or getattr(inputs, "ndim", 4) < 4
    images: list[Source] = [inputs] if is_one else list(inputs)  # type: ignore[arg-type]
    return [Path(image) if is_path(image) else image for image in images]
