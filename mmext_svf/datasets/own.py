"""A user's own images, with masks or annotations."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from mmseg.registry import DATASETS

from mmext.data.annotations import AnnotationReader
from mmext.data.files import released_formats, subfolders
from mmext.data.legends import Legend, read_legend
from mmext.data.mask_layouts import MaskFiles, find_layout
from mmext.data.masked_images import MaskedImage
from mmext.data.masks import WHITE
from mmext.data.split_lists import check_apart, standing_for
from mmext.data.splits import SPLITS
from mmext.messages import name_some
from mmext_svf.datasets.collection import Collection, check_fold


@DATASETS.register_module()
class OwnMasks(Collection):
    """A folder in any layout that ``find_layout`` reads.

    If it has no splits, all images serve both training and testing, each for its classes.

    Args:
        classes: Names for the values from 1 on; a leading ``background`` stands for 0. Where the
            files name the classes, it picks from those. Default: the files' or the folders' names.
        novel_classes: The names to test on. Default: the ``fold``-th of ``num_folds`` equal runs;
            or, if ``val`` has other class folders than ``train``, those.
        foreground: The class's value or colour in masks of one class each, such as ``#000000``.
        exact_names: Divide the data as for the first release's runs: only by folders named exactly
            ``train``, ``val`` and ``test``, and with no search for images that are in two splits.
        options: Those of ``AnnotationReader``.
    """

    released_options: ClassVar[dict[str, Any]] = dict(exact_names=True)
    options_of = AnnotationReader

    def __init__(
        self,
        data_root: str,
        split: str,
        classes: Sequence[str] | str | None = None,
        novel_classes: Sequence[str] | str | None = None,
        fold: int = 0,
        num_folds: int = 4,
        foreground: int | str | None = None,
        exact_names: bool = False,
        **options: Any,
    ) -> None:
        root = Path(str(data_root)).expanduser()
        given = Legend.of(_as_names(classes)) if classes else None
        self.split, self.exact_names = split, exact_names
        self.layout = (
            _as_released(root, given)
            if exact_names
            else find_layout(root, split, given, foreground, **options)
        )
        names = list(self.layout.legend.names)

        base = None
        folders = self.layout.class_folders
        if novel_classes is None and len(folders) > 1:
            tested = standing_for("val" if split == "train" else split, folders)
            trained, held_out = ({*folders.get(part, ())} & {*names} for part in ("train", tested))
            if trained and held_out and trained.isdisjoint(held_out):
                novel_classes, base = sorted(held_out), [names.index(name) + 1 for name in trained]
        self.folds = min(num_folds, len(names)) if novel_classes is None else 1
        check_fold(fold, self.folds)
        novel = _novel_labels(names, novel_classes, fold, num_folds)
        super().__init__(self.layout.legend, novel, base)

    def list_items(self) -> list[MaskedImage]:
        parts = self.layout.parts
        if not self.exact_names:
            check_apart(parts)
        return self.layout.labelled(parts[standing_for(self.split, parts)])


def _as_released(root: Path, given: Legend | None) -> MaskFiles:
    pairs = [(root / "images", root / "masks"), (root / "JPEGImages", root / "SegmentationClass")]
    images, masks = next((pair for pair in pairs if all(map(Path.is_dir, pair))), pairs[0])
    parts = [folder.name for folder in subfolders(images) if folder.name in SPLITS]
    folders = {
        part: (images / part, masks / part)
        for part in (parts if len(parts) > 1 else [""])
        if (masks / part).is_dir()
    }
    if not given and (root / "classes.txt").is_file():
        given = read_legend(root / "classes.txt")
    sets = root / "ImageSets" / "Segmentation"
    lists = {split: sets / f"{split}.txt" for split in ("train", "val") if sets.is_dir()}
    return MaskFiles(root, folders, lists, given, WHITE, released_formats)


def _as_names(names: Sequence[str] | str) -> list[str]:
    return [str(name) for name in ([names] if isinstance(names, str | int) else names)]


def _novel_labels(
    classes: list[str], novel: Sequence[str] | str | None, fold: int, folds: int
) -> list[int]:
    if novel is None:
        return np.array_split(np.arange(len(classes)) + 1, folds)[fold].tolist()
    names = set(_as_names(novel))
    if unknown := sorted(names - set(classes)):
        raise ValueError(f"novel_classes names {unknown}; the classes are {name_some(classes)}.")
    return [classes.index(name) + 1 for name in names]
