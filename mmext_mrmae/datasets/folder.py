"""A user's own images, unlabelled or in one folder per class."""

import logging
import os
from collections import Counter
from pathlib import Path
from typing import Any, ClassVar

from mmengine.logging import print_log
from mmpretrain.datasets import BaseDataset
from mmpretrain.registry import DATASETS

from mmext.data.files import find_images, has_images, image_paths, released_formats, subfolders
from mmext.data.splits import SPLITS, check_disjoint, find_splits, hold_out, split_mentioned
from mmext.messages import Unlabelled, name_some
from mmext_mrmae.datasets import by_name


@DATASETS.register_module()
class ImageFolder(BaseDataset):
    """Images under ``data_root``, or under its ``train``, ``val`` and ``test`` folders.

    Unlike in mmpretrain's ``CustomDataset``, every split takes its labels from the training
    classes, so a class that is missing from ``val`` does not shift the others.

    Args:
        split: ``train``, ``val`` or ``test``. Without a test folder, ``test`` is ``val``. Without
            a val folder, about a fifth of each class is held out of ``train`` for it. ``all``
            is the whole of a folder that has no splits.
        with_label: If false, read all training images, at any depth.
        holdout: What decides the held-out images: their ``content``, or their ``name``. With
            ``name`` the data is divided exactly as for the first release's runs, and images
            that are in two splits go unnoticed.
    """

    released_options: ClassVar[dict[str, Any]] = dict(holdout="name")

    def __init__(
        self,
        data_root: str,
        split: str = "train",
        with_label: bool = True,
        holdout: str = "content",
        **kwargs: Any,
    ) -> None:
        if split not in (*SPLITS, "all"):
            raise ValueError(f"split must be train, val, test or all; got '{split}'.")
        if holdout not in ("content", "name"):
            raise ValueError(f"holdout must be content or name; got '{holdout}'.")
        root = Path(str(data_root)).expanduser()
        if not root.is_dir():
            raise FileNotFoundError(f"data_root is no folder: {root.absolute()}")
        self._by_name = holdout == "name"
        found = by_name.find_splits(root) if self._by_name else find_splits(root)
        if split == "all" and "" not in found:
            raise ValueError(f"{root} is divided into splits: name one instead of 'all'.")
        self._folders = {name or "train": folder for name, folder in found.items()}
        if "train" not in self._folders:
            raise ValueError(f"{root} has {' and '.join(found)}, but no train split.")
        self.split = "val" if split == "test" and "test" not in self._folders else split
        self.with_label = with_label
        classes = self._find_classes(self._folders["train"]) if with_label else None
        super().__init__(ann_file="", data_root=str(root), classes=classes, **kwargs)

    def load_data_list(self) -> list[dict[str, Any]]:
        folder = self._folders.get(self.split, self._folders["train"])
        images = find_images(folder)
        if self._by_name:
            images = released_formats(images)
        else:
            check_disjoint({split: image_paths(path) for split, path in self._folders.items()})
        rows: list[dict[str, Any]] = [dict(img_path=os.path.join(folder, name)) for name in images]
        if self.with_label:
            labels = self._labels(folder, images)
            for row, label in zip(rows, labels, strict=True):
                row["gt_label"] = label
            if "val" not in self._folders and self.split in ("train", "val"):
                held = (
                    by_name.hold_out(images, labels)
                    if self._by_name
                    else hold_out([row["img_path"] for row in rows], labels)
                )
                wanted = self.split == "val"
                rows = [row for row, out in zip(rows, held, strict=True) if out == wanted]
            rows.sort(key=lambda row: row["gt_label"])
        if not rows:
            raise ValueError(
                f"No class in {folder} has two different images to divide, so none can be held out."
            )
        message = f"{self.split}: {len(rows)} of the {len(images)} images in {folder}"
        if self.split == "val" and len(rows) < len(images):
            message += ", held out of training. If none of them is trained on, set split='all'."
            print_log(message, "current", logging.WARNING)
        else:
            print_log(message, "current")
        return rows

    def class_counts(self) -> dict[str, tuple[int, int]]:
        """Return each class's images and objects, of which an image is one."""
        if not self.with_label:
            return {}
        counts = Counter(self.get_gt_labels().tolist())
        return {name: (counts[label], counts[label]) for label, name in enumerate(self.CLASSES)}

    def _labels(self, folder: Path, images: list[str]) -> list[int]:
        numbers = {name: label for label, name in enumerate(self.CLASSES)}
        labels = []
        for image in images:
            name, slash, _ = image.partition("/")
            if not slash:
                raise Unlabelled(f"{folder / image} is in no class folder.")
            if name not in numbers:
                raise ValueError(f"The class of {folder / name} is not in the training set.")
            labels.append(numbers[name])
        empty = [self.CLASSES[label] for label in sorted({*numbers.values()} - {*labels})]
        if empty and folder == self._folders["train"]:
            raise Unlabelled(f"Class folders without images in {folder}: {name_some(empty)}.")
        return labels

    def _find_classes(self, folder: Path) -> list[str]:
        classes = [path.name for path in subfolders(folder)]
        for name in () if self._by_name else classes:
            if split_mentioned(name) and any(map(has_images, subfolders(folder / name))):
                raise ValueError(
                    f"{folder / name} looks like a split, not a class. Name the splits train, "
                    "val and test, and give their parent as data_root."
                )
        if len(classes) < 2:
            raise Unlabelled(
                f"Labels need one folder per class, at least two; {folder} has "
                f"{len(find_images(folder))} images and the folders {classes}."
            )
        return classes
