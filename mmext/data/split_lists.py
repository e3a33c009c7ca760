"""Splits of annotated images, which lists of names may give as well as folders."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

from mmext.data.files import files_in, is_image
from mmext.data.splits import by_split, check_disjoint, hold_out, split_named, subfolder
from mmext.data.text_files import read_lines
from mmext.messages import ManyProblems, name_some


class _Located(Protocol):
    @property
    def path(self) -> str: ...


Entry = TypeVar("Entry", bound=_Located)


def find_lists(root: Path, tasks: Sequence[str], test: bool = False) -> dict[str, Path]:
    """Return each split's list of images, as PASCAL VOC and YOLO keep them, if there are several.

    Args:
        tasks: The folders of ``ImageSets`` to look in, the preferred one first.
        test: Whether to keep a test list beside one for ``val``. VOC's has no annotations.
    """
    sets = subfolder(root, "ImageSets")
    folders = [*(subfolder(sets, task) for task in tasks if sets), sets, root]
    for folder in filter(None, folders):
        texts = files_in(folder, ".txt")
        found = by_split(p for p in texts if split_named(p.stem.removeprefix("autosplit")))
        if len(found) > 1:
            if not test and len(found) == 3:
                del found["test"]
            return found
    return {}


def select_listed(entries: Iterable[Entry], listing: Path) -> list[Entry]:
    """Return the entries that a file lists, by name or by the end of their paths, in their order.

    Raises:
        ManyProblems: Naming each line that fits none, or several.
    """
    entries = list(entries)
    by_end = defaultdict(list)
    for index, entry in enumerate(entries):
        for end in _ends(entry.path):
            by_end[end].append(index)
    chosen, problems = set(), []
    for line in read_lines(listing):
        if is_image(first := line.split()[0]):
            line = first  # a mask's path may follow
        fitting = next((by_end[end] for end in _ends(line) if end in by_end), [])
        paths = {entries[index].path for index in fitting}
        if len(paths) > 1:
            problems.append(f"{line} in {listing} could be any of {name_some(sorted(paths), 3)}.")
        elif not paths:
            problems.append(f"{listing} names {line}, but there is no such annotated image.")
        chosen.update(fitting)
    if problems or not chosen:
        raise ManyProblems(problems or [f"{listing} lists no image."])
    return [entries[index] for index in sorted(chosen)]


def standing_for(split: str, present: Iterable[str]) -> str:
    """Return the split that serves as ``split``: ``val`` and ``test`` replace each other.

    It is "" if the data is undivided.
    """
    present = list(present)
    if len(present) < 2:
        return present[0]
    if "train" not in present and split == "train":
        raise ValueError(f"There are the splits {' and '.join(present)}, but no train split.")
    return next(name for name in (split, "val", "test") if name in present)


def take_split(parts: Mapping[str, Sequence[Entry]], split: str) -> list[Entry]:
    """Return a split's entries. Of undivided data, a fifth is held out for ``val`` and ``test``."""
    entries = parts[standing_for(split, parts)]
    if not entries:
        raise ValueError(f"The {split} split has no annotated image.")
    if len(parts) > 1:
        return list(entries)
    held = hold_out([entry.path for entry in entries])
    if not any(held):
        raise ValueError("There are no splits, and too few different images to hold some out.")
    return [entry for entry, out in zip(entries, held, strict=True) if out == (split != "train")]


def check_apart(parts: Mapping[str, Sequence[_Located]]) -> None:
    """Refuse a training image in another split, unless that is the training split once more."""
    paths = {split: sorted({entry.path for entry in entries}) for split, entries in parts.items()}
    trained = paths.pop("train", [])
    for split, others in paths.items():
        if others == trained:
            message = f"{split} lists the training images, so its scores are those on seen images."
            logging.getLogger(__name__).warning(message)
        elif trained:
            check_disjoint({"train": trained, split: others})


def _ends(path: str) -> list[str]:
    """Return a path without its image suffix, and with ever fewer of its folders."""
    stem, suffix = os.path.splitext(path)
    parts = (stem if is_image(suffix) else path).replace("\\", "/").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
