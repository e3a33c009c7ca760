"""Finding a folder's images with their masks, or with annotations to paint masks from."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from mmext.data.annotations import AnnotationReader, find_annotations
from mmext.data.annotations.reader import NoAnnotations
from mmext.data.files import find_images, has_images, is_image, list_files, subfolders, warn_skipped
from mmext.data.legends import Legend, find_legend, settle_legend
from mmext.data.masked_images import MaskedImage, OutlinedImage, is_binary
from mmext.data.masks import IGNORE, WHITE
from mmext.data.split_lists import find_lists, select_listed
from mmext.data.splits import SPLITS, beside, find_splits
from mmext.messages import ManyProblems, name_some

_MASK_FOLDERS = (
    "masks",
    "mask",
    "SegmentationClass",
    "SegmentationClassPNG",
    "labels",
    "annotations",
)
_MASK_ENDING = "_mask"


class MaskFiles:
    """Folders of images, each with a folder of masks, or with masks named ``NAME_mask.png``.

    Masks are label maps, unless all images lie in folders named after classes.

    Args:
        keep: Picks the images and masks that count, from those that are found.

    Attributes:
        lists: The files that divide an undivided folder into splits.
        parts: Each split's images, or under "" all of them. Some may lack a mask.
        class_folders: The names of the folders in each split's folder.
    """

    def __init__(
        self,
        root: Path,
        folders: Mapping[str, tuple[Path, Path]],
        lists: Mapping[str, Path],
        legend: Legend | None,
        foreground: int | str | None = None,
        keep: Callable[[list[str]], list[str]] = list,
    ) -> None:
        self.folders, self.lists, self.foreground = folders, lists, foreground
        self._keep = keep
        self._unmasked: dict[str, str] = {}
        self.class_folders = {
            split: [folder.name for folder in subfolders(images)]
            for split, (images, _) in folders.items()
        }
        # Folders name the classes, but say nothing of a label map's values.
        names = sorted(set().union(*self.class_folders.values()))
        self.legend = legend or replace(Legend.of(names), values={})
        if not self.legend.names:
            raise ValueError(
                f"The masks' values have no names. List them in {root / 'classes.txt'}, one on "
                "each line from the value 1. Or give them as classes, or in fit as --name."
            )
        if len(set(self.legend.names)) < len(self.legend.names):
            raise ValueError(f"The classes need distinct names; got {list(self.legend.names)}.")

    @cached_property
    def parts(self) -> dict[str, list[MaskedImage]]:
        parts = {split: self._images(*folders) for split, folders in self.folders.items()}
        if len(parts) == 1 and self.lists:
            (images,) = parts.values()
            parts = {split: select_listed(images, path) for split, path in self.lists.items()}
        return parts

    def labelled(self, images: list[MaskedImage]) -> list[MaskedImage]:
        """Return some of ``parts`` ready to be read.

        Raises:
            ManyProblems: Naming each that has no mask, or lies in no class's folder as others do.
        """
        problems = [self._unmasked[image.path] for image in images if not image.mask]
        if in_folders := any(image.label for image in images):
            problems += [f"{i.path} lies in no class's folder." for i in images if not i.label]
        if problems:
            raise ManyProblems(problems)
        if in_folders:
            return images
        if len(self.legend.names) >= IGNORE:
            raise ValueError(
                f"Label maps hold at most {IGNORE - 1} classes: use a folder per class."
            )
        everything = [image for part in self.parts.values() for image in part if image.mask]
        if is_binary(everything, self.legend):
            return [replace(image, label=1) for image in images]
        if self.foreground not in (None, WHITE):
            raise ValueError("foreground is for masks of one class each, but these are label maps.")
        return images

    def _images(self, folder: Path, mask_folder: Path) -> list[MaskedImage]:
        if mask_folder == folder:
            files = _by_stem(folder, list(filter(is_image, list_files(folder))))
            masks = {stem: files.pop(stem) for stem in list(files) if stem.endswith(_MASK_ENDING)}
            places = set(map(os.path.dirname, masks))  # other folders hold previews and the like
            images = {stem: files[stem] for stem in files if os.path.dirname(stem) in places}
        else:
            images, masks = (
                _by_stem(place, self._keep(find_images(place))) for place in (folder, mask_folder)
            )
        numbers = {name: label for label, name in enumerate(self.legend.names, 1)}
        found = []
        for stem, name in sorted(images.items()):
            key = next((key for key in (stem, stem + _MASK_ENDING, name) if key in masks), None)
            mask = os.path.join(mask_folder, masks.pop(key)) if key else ""
            label = numbers.get(stem.split("/")[0], 0) if "/" in stem else 0
            found.append(MaskedImage(os.path.join(folder, name), mask, label, self.foreground))
            if not mask:
                self._unmasked[found[-1].path] = f"{mask_folder} has no file for {stem}."
        warn_skipped(mask_folder, list(masks.values()), "masks of no image")
        return found


class OutlineFiles:
    """Annotations in any format, with the interface of ``MaskFiles``."""

    def __init__(self, reader: AnnotationReader, given: Legend | None, test: bool) -> None:
        splits = find_annotations(reader, test)
        classes = next(iter(splits.values())).classes
        used = {o.name for part in splits.values() for image in part.images for o in image.objects}
        if not used:
            raise ValueError(f"The annotations in {reader.root} hold no object.")
        found = Legend(tuple(classes), {}, file=reader.root)
        drawn = found.select([name for name in classes if name in used])
        self.legend = (given and settle_legend(given, found)) or drawn
        self.class_folders: dict[str, list[str]] = {}
        labels = {name: label for label, name in enumerate(self.legend.names, 1)}
        self.parts: dict[str, list[MaskedImage]] = {
            split: [OutlinedImage.of(image, labels) for image in part.images]
            for split, part in splits.items()
        }

    def labelled(self, images: list[MaskedImage]) -> list[MaskedImage]:
        return images


def find_layout(
    root: Path, split: str, given: Legend | None, foreground: int | str | None, **options: Any
) -> MaskFiles | OutlineFiles:
    """Return the masks under ``root``, or if it has none its annotations.

    Args:
        split: The one that will be asked for.
        given: The user's class names.
        options: Those of ``AnnotationReader``. A ``format`` passes over any masks.
    """
    if split not in SPLITS:
        raise ValueError(f"split must be train, val or test; got '{split}'.")
    if not root.is_dir():
        raise FileNotFoundError(f"data_root is no folder: {root.absolute()}")
    reader = AnnotationReader(root, names=given.names if given else (), **options)
    if not reader.format and (folders := _mask_folders(root, reader.index.images)):
        masks = next(iter(folders.values()))[1].relative_to(root)
        legend = find_legend(*(root / place for place in (*reversed(masks.parents), masks)))
        lists = find_lists(root, ["Segmentation"]) if len(folders) == 1 else {}
        return MaskFiles(root, folders, lists, settle_legend(given, legend), foreground)
    try:
        return OutlineFiles(reader, given, split == "test")
    except NoAnnotations as error:
        raise FileNotFoundError(f"{error} Nor has it folders images and masks.") from None


def _mask_folders(root: Path, images: list[str]) -> dict[str, tuple[Path, Path]]:
    """Return each split's folders of images and of masks. A test split may have no masks."""
    known = {name.lower() for name in _MASK_FOLDERS}
    stems = {os.path.splitext(name)[0] for name in images}
    ending = [stem for stem in stems if stem + _MASK_ENDING in stems]
    if not ending and not any(known.intersection(name.lower().split("/")) for name in images):
        return {}
    places = {root / place for place in set(map(os.path.dirname, ending))}
    found: dict[str, tuple[Path, Path]] = {}
    bare = []
    for split, folder in find_splits(root, annotated=True).items():
        # All may lie in one folder under the root, as when an archive was unpacked there.
        top = folder.parent.parent if len(folder.relative_to(root).parts) > 2 else root
        candidates = (beside(top, folder, name) for name in _MASK_FOLDERS)
        masks = next((path for path in candidates if path and has_images(path)), None)
        if masks:
            found[split] = folder, masks
        elif among := [place for place in places if place.is_relative_to(folder)]:
            shared = Path(os.path.commonpath(among))
            found[split] = shared, shared
        elif split != "test":
            bare.append(str(folder))
    if found and bare:
        raise FileNotFoundError(f"There is no folder of masks for {name_some(bare)}.")
    return found


def _by_stem(folder: Path, names: list[str]) -> dict[str, str]:
    files: dict[str, str] = {}
    for name in names:
        if (first := files.setdefault(os.path.splitext(name)[0], name)) != name:
            raise ValueError(f"{folder} has both {first} and {name}; keep one.")
    return files
