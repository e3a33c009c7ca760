"""How the first release divided a folder. Its runs depend on every detail: change nothing."""

import hashlib
import math
import os
from collections import defaultdict
from pathlib import Path

from mmext.data.files import has_images, subfolders

_SPLITS = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}


def find_splits(root: Path) -> dict[str, Path]:
    """Return each split's folder, or ``root`` under "" if it is undivided."""
    folders = subfolders(root)
    splits = {s: path for path in folders for s in _SPLITS if path.name.lower() in _SPLITS[s]}
    others = (path for path in folders if path not in splits.values())
    if "train" not in splits or (len(splits) == 1 and any(map(has_images, others))):
        return {"": root}
    return splits


def hold_out(images: list[str], labels: list[int]) -> list[bool]:
    """Mark a fifth of each class, by a hash of the paths within the training folder."""
    members = defaultdict(list)
    for image, label in zip(images, labels, strict=True):
        members[label].append(image)
    held: set[str] = set()
    for group in members.values():
        group.sort(key=lambda path: hashlib.sha256(os.fsencode(path)).digest())
        held.update(group[: min(math.ceil(len(group) * 0.2), len(group) - 1)])
    return [image in held for image in images]
