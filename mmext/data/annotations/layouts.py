"""Dividing a folder's annotated images into its splits."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path, PurePath

from mmext.data.annotations.objects import AnnotatedImage, Annotations
from mmext.data.annotations.reader import AnnotationReader
from mmext.data.files import warn_skipped
from mmext.data.split_lists import find_lists, select_listed
from mmext.data.splits import by_split, split_mentioned, split_named
from mmext.messages import name_some

Parts = dict[str, list[AnnotatedImage]]


def find_annotations(reader: AnnotationReader, test: bool = True) -> dict[str, Annotations]:
    """Return each split's annotations, all with the same classes, or under "" undivided ones.

    If there is a ``train.json``, it and its like are the splits. Otherwise the names of the COCO
    files or of the folders say, or YOLO's ``data.yaml``, or lists of images.

    Args:
        test: Whether a test file or list is needed although there is one for ``val``.
    """
    root = reader.root
    if not root.is_dir():
        raise FileNotFoundError(f"data_root is no folder: {root.absolute()}")
    if (root / "train.json").is_file():
        exact = {split: root / f"{split}.json" for split in ("train", "val", "test")}
        files = by_split(
            path
            for path in sorted(root.glob("[!.]*.json"))
            if (split := split_named(path.stem))
            and (path == exact[split] or not exact[split].exists())
        )
        if "val" in files and not test:
            files.pop("test", None)
        found = reader.read([files[split] for split in exact if split in files])
        parts = {
            split: [image for image in found.images if image.source == str(path)]
            for split, path in files.items()
        }
    else:
        found = reader.read()
        parts = _by_names(found.images, root) or _by_entries(found.images, reader, test)
        parts = parts or {"": found.images}
        for images in parts.values():
            _check_annotated_once(images)
    return {split: replace(found, images=images) for split, images in parts.items()}


def _by_names(images: list[AnnotatedImage], root: Path) -> Parts:
    parts = defaultdict(list)
    known: dict[tuple[str, str], str] = {}
    for image in images:
        # Only a COCO file's own name counts: the others are named after an image.
        source = image.source if image.attributes is not None else os.path.dirname(image.source)
        places = source, os.path.dirname(image.path)
        if places not in known:
            known[places] = _split_of([os.path.relpath(place, root) for place in places])
        parts[known[places]].append(image)
    others = parts.pop("", [])
    if len(parts) < 2 and not (parts.keys() - {"train"} and others):
        return {}
    placed = {image.path for members in parts.values() for image in members}
    if loose := sorted({image.source for image in others if image.path not in placed}):
        raise ValueError(
            f"{root} has the splits {', '.join(parts)}, but these are in none: "
            f"{name_some(loose, 3)}. Put them in a folder named train, or move them away."
        )
    return parts


def _split_of(paths: Iterable[str]) -> str:
    """The innermost name decides, and ``val`` before one like ``obj_train_data``."""
    names = [name for path in paths for name in reversed(PurePath(path).parts)]
    file = [split_mentioned(name) for name in names[:1] if name.lower().endswith(".json")]
    return next(filter(None, [*file, *map(split_named, names), *map(split_mentioned, names)]), "")


def _by_entries(images: list[AnnotatedImage], reader: AnnotationReader, test: bool) -> Parts:
    if not images:
        return {}
    # The data may lie in a folder of its own under the root.
    inner = Path(os.path.relpath(images[0].source, reader.root))
    folders = [reader.root / folder for folder in reversed(inner.parents)]
    found = (find_lists(folder, ("Main", "Segmentation"), test) for folder in folders)
    places = {split: [path] for split, path in next(filter(None, found), {}).items()}
    entries = reader.yolo.splits if any(i.source.lower().endswith(".txt") for i in images) else {}
    if entries.get("train") and entries["val"] not in ([], entries["train"]):
        located = {
            split: [path for entry in entries[split] if (path := _locate(folders, entry))]
            for split in entries
        }
        if located["train"] and located["val"]:
            places = {split: paths for split, paths in located.items() if paths}
        # Roboflow names a val folder even if it put every image into train.
        elif not places and sum(len(_within(images, p)) for p in located["train"]) < len(images):
            raise FileNotFoundError(
                f"The splits that {reader.yolo.file} names are not in {reader.root}."
            )
    parts = {
        split: [image for path in paths for image in _within(images, path)]
        for split, paths in places.items()
    }
    if placed := {image.path for members in parts.values() for image in members}:
        others = [image.path for image in images if image.path not in placed]
        warn_skipped(reader.root, others, "images of no split in use")
    return parts


def _locate(folders: list[Path], entry: str) -> Path | None:
    """A ``data.yaml`` often starts its paths on another machine, or one folder too high."""
    parts = [part for part in entry.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    ends = (folder.joinpath(*parts[start:]) for start in range(len(parts)) for folder in folders)
    return next(filter(Path.exists, ends), None)


def _within(images: list[AnnotatedImage], place: Path) -> list[AnnotatedImage]:
    if place.is_file():
        return select_listed(images, place)
    return [image for image in images if image.path.startswith(os.path.join(place, ""))]


def _check_annotated_once(images: list[AnnotatedImage]) -> None:
    sources: dict[str, str] = {}
    for image in images:
        if (first := sources.setdefault(image.path, image.source)) != image.source:
            raise ValueError(f"Both {first} and {image.source} annotate {image.path}; keep one.")
