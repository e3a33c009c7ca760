"""Listing the pictures in a folder that nobody cleaned."""

import os
from collections.abc import Iterator
from pathlib import Path

IMAGE_SUFFIXES = (
    ".bmp",
    ".jfif",
    ".jpeg",
    ".jpg",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
)
_SYSTEM_NAMES = {"__macosx", "@eadir", "desktop.ini", "thumbs.db"}


def is_clutter(name: str) -> bool:
    """Whether a file or folder is hidden, or was left by a file manager or an archiver."""
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def list_images(folder: Path) -> tuple[list[str], list[str]]:
    """Return the pictures under ``folder`` and the other files, as sorted relative paths.

    Links are followed. Clutter is in neither list.
    """
    images: list[str] = []
    others: list[str] = []
    for path in sorted(_walk(str(folder), "", ())):
        (images if path.lower().endswith(IMAGE_SUFFIXES) else others).append(path)
    return images, others


def _walk(folder: str, prefix: str, ancestors: tuple[str, ...]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a link back up the tree
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if is_clutter(entry.name):
                continue
            if entry.is_dir():
                yield from _walk(entry.path, f"{prefix}{entry.name}/", (*ancestors, real))
            else:
                yield prefix + entry.name
