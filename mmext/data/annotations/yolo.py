"""YOLO's text: one file for each image, and one for the class names."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from mmext.data.annotations import shapes
from mmext.data.annotations.objects import AnnotatedImage, Instance, class_name, parsing
from mmext.data.text_files import read_lines, read_text

_NAME_LISTS = ("classes.txt", ".names", "_darknet.labels", "labels.txt")
_OVERHANG = 1.0  # of the image's side. Beyond it, the values are pixels.


@dataclass
class YoloProject:
    """What a ``data.yaml`` or a list of names says.

    Attributes:
        names: By class number. Without any, the numbers serve as names.
        keypoints: The values after the box are keypoints, not a polygon.
        splits: The entries ``train``, ``val`` and ``test``: folders, or lists of images.
        file: The ``data.yaml``.
    """

    names: dict[int, str] = field(default_factory=dict)
    keypoints: bool = False
    splits: dict[str, list[str]] = field(default_factory=dict)
    file: Path | None = None


def find_project(root: Path, files: Sequence[str], names: Sequence[str]) -> YoloProject:
    """Read the topmost ``data.yaml`` or list of names among ``files``; else take ``names``."""
    ordered = sorted(files, key=lambda name: (name.count("/"), PurePosixPath(name).stem != "data"))
    for name in ordered:
        if name.lower().endswith((".yaml", ".yml")) and (project := _read_yaml(root / name)):
            return project
    lists = [root / name for name in ordered if is_name_list(name)]
    if lists:
        names = read_lines(lists[0])
    # labelImg writes one into each folder, in the order in which the names were first used there.
    if other := next(
        (p for p in lists if p.name == lists[0].name and read_lines(p) != names), None
    ):
        raise ValueError(f"{lists[0]} and {other} number the classes differently.")
    return YoloProject(dict(enumerate(map(class_name, names))))


def is_name_list(name: str) -> bool:
    path = PurePosixPath(name.lower())
    return path.name in _NAME_LISTS or path.suffix in _NAME_LISTS


def parse_yolo(path: Path, size: tuple[int, int], project: YoloProject) -> AnnotatedImage:
    """Return the objects of an image of ``size``, its width and height."""
    image = AnnotatedImage("", str(path), *size)
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if line.strip():
            with image.reading(f"line {number}"):
                image.instances.append(_instance(line, size, project))
    return image


def _instance(line: str, size: tuple[int, int], project: YoloProject) -> Instance:
    number, *values = shapes.numbers(line.split())
    if not number.is_integer() or number < 0 or (project.names and number not in project.names):
        raise ValueError(f"{number:g} is not the number of one of {len(project.names)} classes")
    name = project.names.get(int(number), str(int(number)))
    if project.keypoints or len(values) == 5:  # a fifth value is a confidence or a track
        values = values[:4]
    if len(values) < 4 or len(values) % 2:
        raise ValueError(f"{len(values)} values after the class are neither a box nor a polygon")
    if min(values) < -_OVERHANG or max(values) > 1 + _OVERHANG:
        raise ValueError("the coordinates must be shares of the image's size, from 0 to 1")
    points = [value * size[i % 2] for i, value in enumerate(values)]
    if len(points) > 4:
        return Instance(name, shapes.bounds(points), [points])
    x, y, width, height = points
    return Instance(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))


def _read_yaml(path: Path) -> YoloProject | None:
    with parsing(path, yaml.YAMLError):
        # The base loader leaves a class called "no" or "007" as text.
        content: Any = yaml.load(path.read_bytes(), yaml.BaseLoader)
        is_project = isinstance(content, dict) and ("names" in content or "nc" in content)
        if not is_project and path.stem != "data":
            return None
        names = content.get("names", []) if is_project else None
        if not isinstance(names, list | dict):
            raise ValueError("it should list the classes as names")
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        entries = {split: content.get(split) or [] for split in ("train", "val", "test")}
        return YoloProject(
            dict(sorted((int(number), class_name(name)) for number, name in pairs)),
            "kpt_shape" in content,
            {split: [e] if isinstance(e, str) else e for split, e in entries.items()},
            path,
        )
