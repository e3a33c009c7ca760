"""A user's own pictures and masks."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from mmseg.registry import DATASETS

from mmext.data.files import find_images, subfolders, warn_skipped
from mmext.data.masks import IGNORE
from mmext.messages import name_some
from mmext_svf.datasets.collection import Collection, Item, check_fold, read_lines

_FOLDERS = (("images", "masks"), ("JPEGImages", "SegmentationClass"))


@DATASETS.register_module()
class OwnMasks(Collection):
    """``images/NAME.jpg`` with ``masks/NAME.png``, or the same under PASCAL VOC's folder names.

    Masks are label maps, unless all pictures lie in folders named after classes: then each is a
    binary mask of its folder's class. Subfolders ``train`` and ``val``, or VOC's lists of those
    names, split the pictures. Without them all pictures serve both, each split for its classes.

    Args:
        classes: Names for the values from 1 on; a leading ``background`` stands for 0. Default:
            the lines of ``classes.txt``, or else the folders' names.
        novel_classes: The names to test on. Default: the ``fold``-th of ``num_folds`` equal runs;
            or, if ``val`` has other class folders than ``train``, those.
    """

    def __init__(
        self,
        data_root: str,
        split: str,
        classes: Sequence[str] | None = None,
        novel_classes: Sequence[str] | str | None = None,
        fold: int = 0,
        num_folds: int = 4,
    ) -> None:
        root = Path(data_root).expanduser()
        found = [
            (root / a, root / b) for a, b in _FOLDERS if (root / a).is_dir() and (root / b).is_dir()
        ]
        if not found:
            raise FileNotFoundError(f"{root.absolute()} has no folders images and masks.")
        self.pictures, self.masks = found[0]
        self.part = "train" if split == "train" else "val"
        self.lists = root / "ImageSets" / "Segmentation"
        parts = {folder.name: folder for folder in subfolders(self.pictures)}
        parts = {name: parts[name] for name in ("train", "val", "test") if name in parts}
        if len(parts) < 2:  # alone, "train" is more likely a class
            parts = {}
        folders = {part: [f.name for f in subfolders(path)] for part, path in parts.items()}
        tested = next(
            (name for name in (split, "val", "test") if name in parts and name != "train"), ""
        )
        part = "train" if parts and split == "train" else tested
        self.pictures, self.masks = self.pictures / part, self.masks / part
        if classes is None and (root / "classes.txt").is_file():
            classes = read_lines(root / "classes.txt")
        found_names = [*folders.values()] or [[folder.name for folder in subfolders(self.pictures)]]
        names = [str(name) for name in classes or sorted(set().union(*found_names))]
        if names and names[0].strip("_").lower() in ("background", "bg"):
            del names[0]
        if not names or len(set(names)) < len(names):
            raise ValueError(
                f"Set classes to distinct names for the mask values 1, 2, ...; got {names}."
            )

        base = None
        trained, held_out = (set(folders.get(name, ())) & set(names) for name in ("train", tested))
        if novel_classes is None and trained and held_out and trained.isdisjoint(held_out):
            novel_classes, base = sorted(held_out), [names.index(name) + 1 for name in trained]
        self.folds = min(num_folds, len(names)) if novel_classes is None else 1
        check_fold(fold, self.folds)
        super().__init__(names, _novel_labels(names, novel_classes, fold, num_folds), base)

    def list_items(self) -> list[Item]:
        pictures, masks = _by_stem(self.pictures), _by_stem(self.masks)
        if self.lists.is_dir():
            stems, other = (
                read_lines(self.lists / f"{part}.txt")
                for part in (self.part, "val" if self.part == "train" else "train")
            )
            if twice := sorted(set(stems) & set(other)):
                raise ValueError(
                    f"Both train.txt and val.txt in {self.lists} name {name_some(twice, 3)}."
                )
        else:
            stems = list(pictures)
            warn_skipped(
                self.masks, [masks[s] for s in masks if s not in pictures], "of no picture"
            )
        for folder, files in ((self.pictures, pictures), (self.masks, masks)):
            if missing := [stem for stem in stems if stem not in files]:
                raise FileNotFoundError(f"{folder} has no file for {name_some(missing, 3)}.")

        numbers = {name: i + 1 for i, name in enumerate(self.classes)}
        labels = {
            stem: numbers.get(stem.split("/")[0], 0) if "/" in stem else 0 for stem in sorted(stems)
        }
        if any(labels.values()) and (stray := [stem for stem in labels if not labels[stem]]):
            raise ValueError(
                f"In {self.pictures}, these lie in no class's folder: {name_some(stray, 3)}."
            )
        if not any(labels.values()) and len(self.classes) >= IGNORE:
            raise ValueError(
                f"Label maps hold at most {IGNORE - 1} classes: use a folder per class."
            )
        # With a single class, 0/255 can only mean background and that class.
        fallback = int(len(self.classes) == 1)
        return [
            Item(
                str(self.pictures / pictures[stem]),
                str(self.masks / masks[stem]),
                label or fallback,
            )
            for stem, label in labels.items()
        ]


def _by_stem(folder: Path) -> dict[str, str]:
    files: dict[str, str] = {}
    for name in find_images(folder):
        if (first := files.setdefault(os.path.splitext(name)[0], name)) != name:
            raise ValueError(f"{folder} has both {first} and {name}; keep one.")
    return files


def _novel_labels(
    classes: list[str], novel: Sequence[str] | str | None, fold: int, folds: int
) -> list[int]:
    if novel is None:
        return np.array_split(np.arange(len(classes)) + 1, folds)[fold].tolist()
    names = {str(name) for name in ([novel] if isinstance(novel, str | int) else novel)}
    if unknown := sorted(names - set(classes)):
        raise ValueError(f"novel_classes names {unknown}; the classes are {name_some(classes)}.")
    return [classes.index(name) + 1 for name in names]
