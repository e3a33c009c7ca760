"""The classes and labels of a folder, in one COCO file that every edit replaces whole."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmext.data.annotations import shapes
from mmext.data.annotations.objects import IGNORED, class_name, parsing, spelling
from mmext.data.digests import file_digests
from mmext.data.legends import is_background
from mmext.data.masks import IGNORE
from mmext.data.results import relative_path
from mmext.io.writing import written_whole
from mmext.messages import check_version
from mmext_svf.core.drawing import THRESHOLD

FORMAT_VERSION = 1

_KEY = "mmext_studio"
_LONGEST_NAME = 100


class Content(NamedTuple):
    """Identifies a file, whatever it is called. The size spares reading most other files."""

    digest: str
    file_size: int

    @classmethod
    def of(cls, folder: Path, names: Sequence[str]) -> dict[str, "Content"]:
        digests = zip(names, file_digests([folder / name for name in names]), strict=True)
        return {name: cls(digest, (folder / name).stat().st_size) for name, digest in digests}


@dataclass(frozen=True, eq=False)
class Label:
    """All that one image shows.

    Attributes:
        masks: A run-length mask for each class that is there. They do not overlap.
        content: Of the file that it was drawn on.
    """

    height: int
    width: int
    masks: Mapping[str, dict[str, Any]]
    content: Content

    @classmethod
    def of(cls, values: np.ndarray, classes: Sequence[str], content: Content) -> "Label":
        """``values`` is a label map with ``classes`` from 1."""
        found = ((name, values == value) for value, name in enumerate(classes, 1))
        masks = {name: shapes.encode(mask) for name, mask in found if mask.any()}
        return cls(len(values), values.shape[1], masks, content)

    def painted(self, classes: Sequence[str]) -> np.ndarray:
        """Return the label map, with ``classes`` from 1."""
        values = np.zeros((self.height, self.width), np.uint8)
        for value, name in enumerate(classes, 1):
            if name in self.masks:
                values[shapes.decode(self.masks[name], self.height, self.width)] = value
        return values


@dataclass(frozen=True, eq=False)
class Labels:
    """The state of the work. It never changes, so threads and the undo list can share it.

    Attributes:
        images: By their paths within the folder.
        set_aside: The labels whose image is gone or has changed. Nothing learns from them.
    """

    classes: tuple[str, ...] = ()
    images: Mapping[str, Label] = field(default_factory=dict)
    set_aside: Mapping[str, Label] = field(default_factory=dict)

    @property
    def shown(self) -> tuple[str, ...]:
        """The classes that have an example. The commands number only these."""
        drawn = {name for label in self.images.values() for name in label.masks}
        return tuple(name for name in self.classes if name in drawn)

    def with_label(self, image: str, label: Label | None) -> "Labels":
        """None makes the image unlabelled."""
        images, aside = (_without(image, part) for part in (self.images, self.set_aside))
        return Labels(self.classes, images | ({image: label} if label else {}), aside)

    def with_class(self, text: str) -> "Labels":
        if len(self.classes) >= IGNORE - 1:
            raise ValueError(f"A label map holds at most {IGNORE - 1} classes.")
        return replace(self, classes=(*self.classes, _new_name(text, self.classes)))

    def renamed(self, old: str, text: str) -> "Labels":
        new = _new_name(text, set(self.classes) - {old})

        def rename(name: str) -> str:
            return new if name == old else name

        images, aside = (
            {
                image: replace(label, masks={rename(k): v for k, v in label.masks.items()})
                for image, label in part.items()
            }
            for part in (self.images, self.set_aside)
        )
        return Labels(tuple(map(rename, self.classes)), images, aside)

    def without_class(self, name: str) -> "Labels":
        """It also leaves the labels that are set aside, whose images may be gone for good."""
        if images := [image for image, label in self.images.items() if name in label.masks]:
            raise ValueError(f"'{name}' is still marked, as in {images[0]}. Clear it there first.")
        aside = {
            image: replace(label, masks=_without(name, label.masks))
            for image, label in self.set_aside.items()
        }
        return Labels(tuple(other for other in self.classes if other != name), self.images, aside)

    def matched(self, folder: Path) -> "Labels":
        """Set aside the labels of files that changed, and restore those whose file is back."""
        every = {**self.images, **self.set_aside}
        found = Content.of(folder, [image for image in every if (folder / image).is_file()])
        images = {i: label for i, label in every.items() if found.get(i) == label.content}
        if images.keys() == self.images.keys():
            return self
        return Labels(self.classes, images, {i: every[i] for i in every.keys() - images.keys()})

    def followed(self, folder: Path, names: Sequence[str]) -> "Labels":
        """Restore the labels that are set aside because their file now has one of ``names``."""
        if not self.set_aside:
            return self
        sizes = {label.content.file_size for label in self.set_aside.values()}
        free = (name for name in names if name not in self.images and (folder / name).is_file())
        found = Content.of(folder, [n for n in free if (folder / n).stat().st_size in sizes])
        images, lost = dict(self.images), dict(self.set_aside)
        for name, content in found.items():
            if old := next((i for i, label in lost.items() if label.content == content), None):
                images[name] = lost.pop(old)
        # When files are numbered anew, one takes the name of another that is gone.
        aside = {
            f"{image} ({label.content.digest[:8]})" if image in images else image: label
            for image, label in lost.items()
        }
        return Labels(self.classes, images, aside)


class Project:
    """Keeps the work on ``folder`` in ``work_dir``. The caller holds that directory's lock.

    Attributes:
        file: It is named as a split, so that no folder called ``test`` makes readers skip labels.
    """

    def __init__(self, folder: Path, work_dir: Path) -> None:
        self.folder, self.work_dir = folder, work_dir
        self.file = work_dir / "labels" / "train.json"
        self.labels, self.threshold = Labels(), THRESHOLD
        if self.file.exists():
            self._read()
        self.save(self.labels.matched(folder))

    def save(self, labels: Labels, threshold: float | None = None) -> None:
        """Write the state and then adopt it, so that what the page shows is on the disk."""
        threshold = self.threshold if threshold is None else threshold
        self.file.parent.mkdir(parents=True, exist_ok=True)
        folder = relative_path(self.folder, self.file.parent).as_posix()
        aside = _as_coco(labels.classes, labels.set_aside, folder)
        own = dict(version=FORMAT_VERSION, folder=folder, threshold=threshold, set_aside=aside)
        content = dict(info={_KEY: own}, **_as_coco(labels.classes, labels.images, folder))
        with written_whole(self.file) as partial:
            partial.write_text(json.dumps(content))
        self.labels, self.threshold = labels, threshold

    def _read(self) -> None:
        with parsing(self.file):
            content = json.loads(self.file.read_bytes())
            own = content["info"][_KEY]
            check_version(own["version"], FORMAT_VERSION, "it")
            classes = tuple(row["name"] for row in content["categories"])
            parts = (_from_coco(part, own["folder"]) for part in (content, own["set_aside"]))
            self.labels, self.threshold = Labels(classes, *parts), float(own["threshold"])
        earlier = (self.file.parent / own["folder"]).resolve()
        if earlier.is_dir() and not earlier.samefile(self.folder):  # or else it has been moved
            raise ValueError(f"{self.file} is for {earlier}. Choose another --work-dir.")


def _without(key: str, mapping: Mapping[str, Any]) -> dict[str, Any]:
    return {other: value for other, value in mapping.items() if other != key}


def _new_name(text: str, others: Collection[str]) -> str:
    """Return a name that the readers of annotations will read back as it is."""
    if not text.strip():
        raise ValueError("Type the class's name first.")
    name = class_name(text)
    if is_background(name) or name == IGNORED:
        raise ValueError(f"'{name}' cannot be a class. Whatever you leave unmarked is background.")
    if len(name) > _LONGEST_NAME:
        raise ValueError(f"A class's name has at most {_LONGEST_NAME} characters.")
    if alike := [other for other in others if spelling(other) == spelling(name)]:
        raise ValueError(f"There is already a class '{alike[0]}'.")
    return name


def _as_coco(classes: Sequence[str], labels: Mapping[str, Label], folder: str) -> dict[str, Any]:
    images: list[dict[str, Any]] = []
    objects: list[dict[str, Any]] = []
    for number, (image, label) in enumerate(sorted(labels.items()), 1):
        size = dict(height=label.height, width=label.width)
        content = label.content._asdict()
        images.append(dict(id=number, file_name=f"{folder}/{image}", **size, **content))
        for name, mask in label.masks.items():
            left, top, right, bottom = shapes.box_of(mask)
            objects.append(
                dict(
                    id=len(objects) + 1,
                    image_id=number,
                    category_id=classes.index(name) + 1,
                    segmentation=mask,
                    bbox=[left, top, right - left, bottom - top],
                    area=shapes.area_of(mask, **size),
                    iscrowd=0,
                )
            )
    categories = [dict(id=value, name=name) for value, name in enumerate(classes, 1)]
    return dict(categories=categories, images=images, annotations=objects)


def _from_coco(content: dict[str, Any], folder: str) -> dict[str, Label]:
    names = {row["id"]: row["name"] for row in content["categories"]}
    masks: dict[int, dict[str, Any]] = {row["id"]: {} for row in content["images"]}
    for row in content["annotations"]:
        own, name = masks[row["image_id"]], names[row["category_id"]]
        if name in own or not isinstance(row["segmentation"], dict):
            raise ValueError("another program has changed its annotations")
        own[name] = row["segmentation"]
    return {
        row["file_name"].removeprefix(f"{folder}/"): Label(
            row["height"], row["width"], masks[row["id"]], Content(row["digest"], row["file_size"])
        )
        for row in content["images"]
    }
