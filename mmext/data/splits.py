"""Finding a data set's splits, holding images out, and keeping the splits apart."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from pathlib import Path

from mmext.data.digests import file_digests
from mmext.data.files import has_images, is_image, subfolders, warn_skipped
from mmext.messages import ManyProblems, name_some

SPLITS = ("train", "val", "test")
HELD_OUT_SHARE = 0.2

_WORDS = {
    "train": "train|training",
    "val": "val|valid|validate|validation|eval|evaluation|dev",
    "test": "test|testing",
    "query": "query|queries|probe",
    "gallery": "gallery",
}
_FILLER = r"(?:[ _.-]|(?:data)?set|data|split|images?|imgs?|bounding_box|(?:19|20)\d\d)*"
_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "JPEGImages")
_LABEL_FOLDERS = re.compile(r"masks?|labels?|annotations?|segmentation.*", re.IGNORECASE)


def split_named(name: str, splits: Collection[str] = SPLITS) -> str | None:
    """Return the split that a folder or a table's cell names: ``Valid``, ``train2017``.

    A name with any other word, such as ``test tube``, names none.

    Args:
        splits: Those to look for. ``query`` and ``gallery`` are known too.
    """
    name = name.lower()
    return next(
        (s for s in splits if re.fullmatch(f"{_FILLER}(?:{_WORDS[s]}){_FILLER}", name)), None
    )


def split_mentioned(name: str, splits: Collection[str] = SPLITS) -> str | None:
    """Return the one split among the words of a name such as ``instances_val2017.json``."""
    found = {split_named(word, splits) for word in re.findall("[a-z]+", name.lower())} - {None}
    return found.pop() if len(found) == 1 else None


def by_split(paths: Iterable[Path], splits: Collection[str] = SPLITS) -> dict[str, Path]:
    """Return those of the folders and files whose names give a split.

    Raises:
        ValueError: If two give the same.
    """
    found: dict[str, Path] = {}
    for path in paths:
        split = (split_named if path.is_dir() else split_mentioned)(path.name, splits)
        if split and found.setdefault(split, path) != path:
            raise ValueError(
                f"Both {found[split]} and {path} could be the {split} split; keep one."
            )
    return found


def subfolder(folder: Path, *names: str) -> Path | None:
    """Return the first of ``names`` that is a folder in ``folder``, in any letter case."""
    present = {path.name.lower(): path for path in subfolders(folder)}
    return next((present[name.lower()] for name in names if name.lower() in present), None)


def find_splits(
    root: Path, splits: Collection[str] = SPLITS, annotated: bool = False
) -> dict[str, Path]:
    """Return each split's folder of images, or under "" the folder of undivided data.

    The layouts are ``SPLIT/``, ``SPLIT/images/`` and ``images/SPLIT/``.

    Args:
        annotated: The labels are files, so the folders beside ``images`` hold no further images.

    Raises:
        ValueError: If a folder could be a split as well as a part of undivided data.
    """
    parent, found = root, by_split(subfolders(root), splits)
    if len(found) < 2:
        parent = _image_folder(root, annotated)
        if parent != root and any(map(has_images, found.values())):
            raise _ambiguous(next(iter(found.values())), [parent.name])
        found = by_split(subfolders(parent), splits)
    others = [p.name for p in subfolders(parent) if p not in found.values() and has_images(p)]
    if len(found) == 1:
        ((split, folder),) = found.items()
        if split == "train" and others and not subfolders(folder):
            return {"": parent}  # the vehicle, as one class among others
        if split != "train":
            others += [path.name for path in parent.iterdir() if _is_image_file(path)]
        if others:
            raise _ambiguous(folder, others)
    if not found:
        wrapped = _unwrapped(parent, splits, annotated) if len(others) == 1 else {}
        return wrapped or {"": parent}
    warn_skipped(parent, others, "folders that are not splits")
    return {split: _image_folder(folder, annotated) for split, folder in found.items()}


def beside(root: Path, images: Path, *names: str) -> Path | None:
    """Return the folder that mirrors one from ``find_splits``: ``masks/val`` for ``images/Valid``.

    Args:
        names: What may stand in place of ``images``, in any letter case.
    """
    if images == root:
        return None
    if not split_named(images.name):
        return subfolder(images.parent, *names)
    mirror = subfolder(root, *names)
    return mirror and by_split(subfolders(mirror)).get(split_named(images.name) or "")


def hold_out(paths: Sequence[str | Path], classes: Sequence[Hashable] | None = None) -> list[bool]:
    """Say which images to validate on, by their content: about a fifth, and some of each class.

    Copies stay together, and renaming, copying or adding files moves no training image across.
    The one exception is the image that a class keeps because it would have no other to train on.

    Args:
        classes: Each image's class. Default: one for all.
    """
    digests = file_digests(paths)
    members: dict[Hashable, set[str]] = defaultdict(set)
    for digest, name in zip(digests, classes or [None] * len(paths), strict=True):
        members[name].add(digest)
    # A fixed share of each class would shift with every new file. A threshold does not, and a
    # class's lowest digest can only give way to a new one.
    lowest = set(digests).difference(*(group - {min(group)} for group in members.values()))
    held = lowest | {digest for digest in digests if int(digest[:8], 16) < HELD_OUT_SHARE * 16**8}
    held -= {max(group) for group in members.values() if group <= held}
    return [digest in held for digest in digests]


def check_disjoint(splits: Mapping[str, Iterable[str | Path]], remedy: str = "") -> None:
    """Refuse an image that is in two splits, under whatever names.

    Args:
        splits: The image files of each.
        remedy: What else than deleting a copy would help, as a sentence.

    Raises:
        ManyProblems: Naming each such pair.
    """
    if len(splits) < 2:
        return
    files = [(s, path, os.path.getsize(path)) for s, paths in splits.items() for path in paths]
    # Only files of one size can be equal, which spares reading most. An empty one is no image.
    sizes = Counter(size for _, size in {(split, size) for split, _, size in files})
    suspects = [(split, path) for split, path, size in files if size and sizes[size] > 1]
    first: dict[str, tuple[str, str | Path]] = {}
    problems = []
    digests = file_digests([path for _, path in suspects])
    for digest, (split, path) in zip(digests, suspects, strict=True):
        other_split, other = first.setdefault(digest, (split, path))
        if other_split != split:
            problems.append(
                f"The same image is in {other_split} and in {split}: {other} and {path}. "
                f"Remove one. {remedy}".strip()
            )
    if problems:
        raise ManyProblems(problems)


def _unwrapped(folder: Path, splits: Collection[str], annotated: bool) -> dict[str, Path]:
    """Find the splits of an archive that was unpacked into a folder of its own."""
    (inner,) = filter(has_images, subfolders(folder))
    if len(by_split(subfolders(inner), splits)) < 2 or any(map(_is_image_file, folder.iterdir())):
        return {}
    return find_splits(inner, splits, annotated)


def _image_folder(folder: Path, annotated: bool) -> Path:
    inner = subfolder(folder, *_IMAGE_FOLDERS)
    if inner is None or not has_images(inner):
        return folder
    if annotated:
        return inner
    others = (p for p in subfolders(folder) if p != inner and not _LABEL_FOLDERS.fullmatch(p.name))
    more = any(map(has_images, others)) or any(map(_is_image_file, folder.iterdir()))
    return folder if more and len(by_split(subfolders(inner))) < 2 else inner


def _is_image_file(path: Path) -> bool:
    return is_image(path.name) and not path.name.startswith(".")


def _ambiguous(folder: Path, others: Collection[str]) -> ValueError:
    return ValueError(
        f"{folder} could be a split or one class beside {name_some(others, 3)}. Put all training "
        "images in a train folder, and those for validation in a val folder."
    )
