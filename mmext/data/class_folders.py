"""A folder of images, unlabelled or with one subfolder per class, and its splits."""

import os
from pathlib import Path
from typing import NamedTuple

from mmext.data import released_splits
from mmext.data.files import find_images, has_images, image_paths, released_formats, subfolders
from mmext.data.splits import SPLITS, check_disjoint, find_splits, hold_out, split_mentioned
from mmext.messages import Unlabelled, name_some


class Listing(NamedTuple):
    """The images of one split.

    Attributes:
        labels: For each path, its class's place in ``ClassFolders.classes``.
        folder: Where they are.
        found: How many images that folder has. It is more if some are held out.
    """

    paths: list[str]
    labels: list[int] | None
    folder: Path
    found: int


class ClassFolders:
    """Images under ``root``, or under its ``train``, ``val`` and ``test`` folders.

    Every split takes its labels from the training classes, so a class that is missing from ``val``
    does not shift the others.

    Args:
        holdout: What decides the held-out images: their ``content``, or their ``name``. With
            ``name`` the data is divided exactly as for the first release's runs, and images
            that are in two splits go unnoticed.
    """

    def __init__(self, root: str | Path, holdout: str = "content") -> None:
        if holdout not in ("content", "name"):
            raise ValueError(f"holdout must be content or name; got '{holdout}'.")
        self.root = Path(root).expanduser()
        if not self.root.is_dir():
            raise FileNotFoundError(f"data_root is no folder: {self.root.absolute()}")
        self._by_name = holdout == "name"
        found = (released_splits.find_splits if self._by_name else find_splits)(self.root)
        self._is_divided = "" not in found
        self._folders = {name or "train": folder for name, folder in found.items()}
        if "train" not in self._folders:
            raise ValueError(f"{self.root} has {' and '.join(found)}, but no train split.")

    def split_for(self, split: str) -> str:
        """Return the split that serves as ``split``: without a test folder, ``val`` does."""
        if split not in (*SPLITS, "all"):
            raise ValueError(f"split must be train, val, test or all; got '{split}'.")
        if split == "all" and self._is_divided:
            raise ValueError(f"{self.root} is divided into splits: name one instead of 'all'.")
        return "val" if split == "test" and "test" not in self._folders else split

    def classes(self) -> list[str]:
        """Return the names of the training folders.

        Raises:
            Unlabelled: If there are fewer than two.
        """
        folder = self._folders["train"]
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

    def listing(self, split: str, with_label: bool = True) -> Listing:
        """List a split by class. Without a val folder, a fifth of each class is held out for it.

        Args:
            with_label: If false, list all images of the split's folder, at any depth.
        """
        split = self.split_for(split)
        folder = self._folders.get(split, self._folders["train"])
        images = find_images(folder)
        if self._by_name:
            images = released_formats(images)
        else:
            check_disjoint({name: image_paths(path) for name, path in self._folders.items()})
        paths = [os.path.join(folder, name) for name in images]
        if not with_label:
            return Listing(paths, None, folder, len(images))
        labels = self._labels(folder, images)
        rows = sorted(range(len(paths)), key=labels.__getitem__)
        if "val" not in self._folders and split in ("train", "val"):
            by_name = released_splits.hold_out
            held = by_name(images, labels) if self._by_name else hold_out(paths, labels)
            rows = [row for row in rows if held[row] == (split == "val")]
        if not rows:
            raise ValueError(
                f"No class in {folder} has two different images to divide, so none can be held out."
            )
        return Listing([paths[i] for i in rows], [labels[i] for i in rows], folder, len(images))

    def _labels(self, folder: Path, images: list[str]) -> list[int]:
        classes = self.classes()
        numbers = {name: label for label, name in enumerate(classes)}
        labels = []
        for image in images:
            name, slash, _ = image.partition("/")
            if not slash:
                raise Unlabelled(f"{folder / image} is in no class folder.")
            if name not in numbers:
                raise ValueError(f"The class of {folder / name} is not in the training set.")
            labels.append(numbers[name])
        empty = [classes[label] for label in sorted({*numbers.values()} - {*labels})]
        if empty and folder == self._folders["train"]:
            raise Unlabelled(f"Class folders without images in {folder}: {name_some(empty)}.")
        return labels
