"""A user's own pictures, unlabelled or in one folder per class."""

import hashlib
import logging
import math
import os
import re
from pathlib import Path
from typing import Any

from mmengine.logging import print_log
from mmpretrain.datasets import BaseDataset
from mmpretrain.registry import DATASETS

from mmext.data.files import find_images, has_images, subfolders, warn_skipped
from mmext.messages import name_some

_SPLIT_NAMES = {
    "train": ("train", "training"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
_HELD_OUT_SHARE = 0.2


@DATASETS.register_module()
class ImageFolder(BaseDataset):
    """Pictures under ``data_root``, or under its ``train``, ``val`` and ``test`` folders.

    Unlike in mmpretrain's ``CustomDataset``, every split takes its labels from the training
    classes, so a class that is missing from ``val`` does not shift the others.

    Args:
        split: ``train``, ``val`` or ``test``. Without a test folder, ``test`` is ``val``. Without
            a val folder, a fixed fifth of each class is held out of ``train`` for it. ``all``
            is the whole of a folder that has no splits.
        with_label: If false, read all training pictures, at any depth.
    """

    def __init__(
        self, data_root: str, split: str = "train", with_label: bool = True, **kwargs: Any
    ) -> None:
        if split not in (*_SPLIT_NAMES, "all"):
            raise ValueError(f"split must be train, val, test or all; got '{split}'.")
        root = Path(str(data_root)).expanduser()
        if not root.is_dir():
            raise FileNotFoundError(f"data_root is no folder: {root.absolute()}")
        self._folders = _find_splits(root)
        if split == "all" and self._folders["train"] != root:
            raise ValueError(f"{root} is divided into splits: name one instead of 'all'.")
        self.split = "val" if split == "test" and "test" not in self._folders else split
        self.with_label = with_label
        classes = _find_classes(self._folders["train"]) if with_label else None
        super().__init__(ann_file="", data_root=str(root), classes=classes, **kwargs)

    def load_data_list(self) -> list[dict[str, Any]]:
        folder = self._folders.get(self.split, self._folders["train"])
        images = find_images(folder)
        if self.with_label:
            rows = [
                dict(img_path=os.path.join(folder, image), gt_label=label)
                for label, members in enumerate(self._by_class(folder, images))
                for image in self._own_share(members)
            ]
        else:
            rows = [dict(img_path=os.path.join(folder, image)) for image in images]
        if not rows:
            raise ValueError(f"No class in {folder} has two pictures, so none can be held out.")
        message = f"{self.split}: {len(rows)} of the {len(images)} pictures in {folder}"
        if self.split == "val" and len(rows) < len(images):
            message += ", held out of training. If none of them is trained on, set split='all'."
            print_log(message, "current", logging.WARNING)
        else:
            print_log(message, "current")
        return rows

    def _by_class(self, folder: Path, images: list[str]) -> list[list[str]]:
        members: dict[str, list[str]] = {name: [] for name in self.CLASSES}
        for image in images:
            name, slash, _ = image.partition("/")
            if not slash:
                raise ValueError(f"{folder / image} is in no class folder.")
            if name not in members:
                raise ValueError(f"The class of {folder / name} is not in the training set.")
            members[name].append(image)
        empty = [name for name, paths in members.items() if not paths]
        if empty and folder == self._folders["train"]:
            raise ValueError(f"Class folders without pictures in {folder}: {name_some(empty)}.")
        return list(members.values())

    def _own_share(self, members: list[str]) -> list[str]:
        if "val" in self._folders or self.split in ("test", "all"):
            return members
        # Ranking by a hash of the name moves few pictures across when others are added.
        ranked = sorted(members, key=lambda path: hashlib.sha256(os.fsencode(path)).digest())
        held = min(math.ceil(len(ranked) * _HELD_OUT_SHARE), len(ranked) - 1)
        return sorted(ranked[:held] if self.split == "val" else ranked[held:])


def _find_splits(root: Path) -> dict[str, Path]:
    folders = subfolders(root)
    splits = {
        split: path
        for path in folders
        for split, names in _SPLIT_NAMES.items()
        if path.name.lower() in names
    }
    if "train" not in splits:
        return {"train": root}
    # "train" is also a vehicle: beside other picture folders it may be a class, not a split.
    others = [path.name for path in folders if path not in splits.values()]
    if "val" not in splits and "test" not in splits:
        with_pictures = [name for name in others if has_images(root / name)]
        if with_pictures and not subfolders(splits["train"]):
            return {"train": root}
        if with_pictures:
            raise ValueError(
                f"In {root}, {splits['train'].name} could be the training split or one class "
                f"beside {name_some(with_pictures, 3)}. Put all training pictures in a train "
                "folder, and those for validation in a val folder."
            )
    warn_skipped(root, others, "no splits")
    return splits


def _find_classes(folder: Path) -> list[str]:
    classes = [path.name for path in subfolders(folder)]
    for name in classes:
        words = set(re.findall("[a-z]+", name.lower()))
        if words & set().union(*_SPLIT_NAMES.values()) and subfolders(folder / name):
            raise ValueError(
                f"{folder / name} looks like a split, not a class. Name the splits exactly train, "
                "val and test, and give their parent as data_root."
            )
    if len(classes) < 2:
        raise ValueError(
            f"Labels need one folder per class, at least two; {folder} has "
            f"{len(find_images(folder))} pictures and the folders {classes}."
        )
    return classes
