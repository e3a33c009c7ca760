"""Finding the image that an annotation is for."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from mmext.data.files import is_image, list_files
from mmext.data.splits import split_named
from mmext.messages import name_some

_ROLE = re.compile(r"(?:jpeg)?images?|imgs?|labels?|annotations?|anns?|annots?|xmls?|jsons?")


class FileIndex:
    """The files under ``root``. Names match in any letter case and with either kind of slash."""

    def __init__(self, root: Path) -> None:
        self.root = root

    @cached_property
    def files(self) -> list[str]:
        return list_files(self.root)

    @cached_property
    def images(self) -> list[str]:
        return list(filter(is_image, self.files))

    def named(self, name: str, source: Path, folder: Path | None) -> str:
        """Return the image that the file ``source`` calls ``name``, looking in ``folder`` first.

        Exports often keep the path that the image had on another machine, so its end is enough.

        Raises:
            ValueError: If there is none, or several fit equally well.
        """
        name = name.replace("\\", "/")
        for parent in (folder, source.parent):
            if parent and os.path.isfile(path := os.path.join(parent, name)):
                return path
        wanted, near = path_parts(name), path_parts(os.path.relpath(source, self.root))
        words = {*map(split_named, re.findall("[a-z]+", " ".join(near)))} - {None}

        def fit(image: str) -> tuple[int, bool, int, bool]:
            parts = path_parts(image)
            return (
                _shared(parts[::-1], wanted[::-1]),
                not words.isdisjoint(map(split_named, parts[:-1])),
                _shared(parts, near),
                any(map(_ROLE.fullmatch, parts[:-1])),
            )

        fits = {image: fit(image) for image in self._by_name.get("".join(wanted[-1:]), ())}
        if not fits:
            raise ValueError(f"{source} annotates {name}, which is not in {self.root}.")
        top = max(fits.values())
        return self.only([image for image in fits if fits[image] == top], source)

    def mirrored(self, annotation: str) -> list[str]:
        """Return the images with an annotation file's path, folders like ``labels`` aside."""
        return self._by_place.get(_place(annotation), [])

    def with_stem(self, annotation: str) -> list[str]:
        """Return the images that have an annotation file's name, in whatever folder."""
        return self._by_stem.get(_place(annotation)[-1], [])

    def only(self, images: Sequence[str], source: Path) -> str:
        if len(images) > 1:
            raise ValueError(f"{source} could annotate any of {name_some(images, 3)}; keep one.")
        return os.path.join(self.root, images[0])

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for image in self.images:
            found[path_parts(image)[-1]].append(image)
        return found

    @cached_property
    def _by_place(self) -> dict[tuple[str, ...], list[str]]:
        found = defaultdict(list)
        for image in self.images:
            place = _place(image)
            found[place].append(image)
            found[(*place[:-1], path_parts(image)[-1])].append(image)  # for a.jpg.txt
        return found

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = defaultdict(list)
        for place, images in self._by_place.items():
            found[place[-1]] += images
        return found


def path_parts(path: str) -> list[str]:
    folded = unicodedata.normalize("NFC", path).casefold()
    return [part for part in re.split(r"[/\\]", folded) if part not in ("", ".", "..")]


def _place(path: str) -> tuple[str, ...]:
    *folders, name = path_parts(path)
    kept = (split_named(part) or part for part in folders if not _ROLE.fullmatch(part))
    return (*kept, os.path.splitext(name)[0])


def _shared(first: list[str], second: list[str]) -> int:
    """Count the parts with which two paths start alike."""
    pairs = list(zip(first, second, strict=False))
    return next((i for i, (a, b) in enumerate(pairs) if a != b), len(pairs))
