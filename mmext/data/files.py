"""Listing the files in a folder that nobody cleaned."""

import logging
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from mmext.messages import name_some

_RELEASED = (".bmp", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
IMAGE_SUFFIXES = tuple(sorted([*_RELEASED, ".avif", ".heic", ".heif", ".hif"]))
_SYSTEM_NAMES = {"__macosx", "@eadir", "desktop.ini", "thumbs.db"}


def find_images(folder: Path) -> list[str]:
    """Return the images under ``folder`` as sorted relative paths, following links.

    Hidden files and those of file managers are ignored. Other files are named in a warning.

    Raises:
        ValueError: If there is no image.
    """
    files = list_files(folder)
    images = list(filter(is_image, files))
    if not images:
        suffixes = " ".join(IMAGE_SUFFIXES)
        raise ValueError(f"No images in {folder.absolute()}. These are read: {suffixes}.")
    warn_skipped(folder, [name for name in files if not is_image(name)], "non-image files")
    return images


def list_files(folder: Path) -> list[str]:
    """Return the files under ``folder``, sorted, but hidden ones and those of file managers."""
    return sorted(_walk(str(folder)))


def image_paths(folder: Path) -> list[str]:
    """Return the paths of all images under ``folder``, if any, without a word on other files."""
    return [os.path.join(folder, name) for name in list_files(folder) if is_image(name)]


def files_in(folder: Path, suffix: str) -> list[Path]:
    """Return the files directly inside ``folder`` that end so in any letter case, sorted."""
    return sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() == suffix)


def released_formats(images: Iterable[str]) -> list[str]:
    """Leave out the formats that the first release passed over, and so its runs never saw."""
    return [image for image in images if image.lower().endswith(_RELEASED)]


def has_images(folder: Path) -> bool:
    return any(map(is_image, _walk(str(folder))))


def subfolders(folder: Path) -> list[Path]:
    """Return the folders directly inside ``folder``, sorted and without clutter."""
    return sorted(path for path in folder.iterdir() if path.is_dir() and not _is_clutter(path.name))


def warn_skipped(folder: Path, names: Collection[str], what_they_are: str) -> None:
    if names:
        message = f"Skipping {what_they_are} in {folder}: {name_some(names, 3)}"
        logging.getLogger(__name__).warning(message)


def is_image(path: str) -> bool:
    return path.lower().endswith(IMAGE_SUFFIXES)


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def _walk(folder: str, prefix: str = "", ancestors: tuple[str, ...] = ()) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # a link back up the tree
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if _is_clutter(entry.name):
                continue
            if entry.is_dir():
                yield from _walk(entry.path, f"{prefix}{entry.name}/", (*ancestors, real))
            else:
                yield prefix + entry.name
