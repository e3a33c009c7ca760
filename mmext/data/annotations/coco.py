"""COCO's JSON, as the labelling tools export it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pycocotools import mask as rle

from mmext.data.annotations import shapes
from mmext.data.annotations.objects import (
    BACKGROUND,
    IGNORED,
    AnnotatedImage,
    Annotations,
    Instance,
    class_name,
)

Row = dict[str, Any]

_OBJECT_KEYS = {"id", "image_id", "category_id", "bbox", "segmentation", "area", "iscrowd"}
_IMAGE_KEYS = {"id", "file_name", "width", "height"}


def parse_coco(content: Row, path: Path, crowds: str | None) -> tuple[Annotations, list[str]]:
    """Return the images under their ``file_name``, and a sentence for each object of no image.

    Args:
        crowds: See ``AnnotationReader``.
    """
    categories = _by_id(content["categories"], "categories")
    names = {key: class_name(row.get("name", key)) for key, row in categories.items()}
    images = {
        key: AnnotatedImage(
            str(row["file_name"]),
            str(path),
            round(float(row.get("width") or 0)),
            round(float(row.get("height") or 0)),
            id=key if isinstance(key, int) else None,
            attributes={name: row[name] for name in row.keys() - _IMAGE_KEYS},
        )
        for key, row in _by_id(content["images"], "images").items()
    }
    rows = content.get("annotations") or []
    stray = AnnotatedImage("", str(path))
    used = set()
    for number, row in enumerate(rows, 1):
        image = images.get(_key(row.get("image_id")), stray)
        with image.reading(f"annotation {number} (id {row.get('id')})"):
            if image is stray:
                raise ValueError(f"there is no image with the id {row['image_id']!r}")
            if (category := _key(row["category_id"])) not in names:
                raise ValueError(f"there is no category with the id {row['category_id']!r}")
            image.instances.append(_instance(row, names[category]))
            used.add(category)
    _settle_crowds([found for image in images.values() for found in image.instances], crowds)

    # Roboflow adds a category for the whole project, which the others name as their parent.
    parents = {(row.get("supercategory"), key) for key, row in categories.items()}
    order = sorted(names, key=lambda key: (isinstance(key, str), key))
    classes = [
        key
        for key in order
        if key in used or not any(name == names[key] and child != key for name, child in parents)
    ]
    annotations = Annotations(
        list(dict.fromkeys(names[k] for k in classes if names[k] not in (BACKGROUND, IGNORED))),
        list(images.values()),
        {names[key]: key for key in (*order, *classes) if isinstance(key, int)},
    )
    return annotations, stray.faults


def _key(value: Any) -> Any:
    """One id may be written as 1, 1.0 or "1"."""
    if isinstance(value, int):
        return value
    text = str(value).strip().removesuffix(".0")
    return int(text) if text.removeprefix("-").isdecimal() else text


def _by_id(rows: Sequence[Row], what: str) -> dict[Any, Row]:
    found: dict[Any, Row] = {}
    for row in rows:
        if found.setdefault(_key(row["id"]), row) != row:
            raise ValueError(f"two {what} have the id {row['id']!r}")
    return found


def _instance(row: Row, name: str) -> Instance:
    attributes = {key: row[key] for key in row.keys() - _OBJECT_KEYS}
    if isinstance(row.get("attributes"), dict):
        attributes.update(attributes.pop("attributes"))
    outline = _outline(row.get("segmentation"))
    x, y, width, height = shapes.numbers(row.get("bbox") or (0, 0, 0, 0))
    box = shapes.bounds([x, y, x + width, y + height])
    if not outline and (degrees := float(attributes.get("rotation") or 0)):  # CVAT's turned box
        outline = [shapes.corners(box, degrees)]
        box = shapes.box_of(outline)
    elif outline and not (width and height):
        box = shapes.box_of(outline)
    crowd = _is_set(row.get("iscrowd")) or _is_set(row.get("ignore"))
    return Instance(name, box, outline, float(row.get("area") or 0), crowd, attributes or None)


def _outline(segmentation: Any) -> shapes.Outline | None:
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        height, width = map(int, segmentation["size"])
        runs = dict(size=[height, width], counts=segmentation["counts"])
        if isinstance(runs["counts"], str):
            return runs
        if sum(runs["counts"]) > height * width or min(runs["counts"]) < 0:
            raise ValueError(f"its run lengths do not fit {width}x{height} pixels")
        return shapes.as_text(rle.frPyObjects(runs, height, width))
    if not isinstance(segmentation[0], list):
        segmentation = [segmentation]
    if any(len(polygon) % 2 for polygon in segmentation if len(polygon) > 6):
        raise ValueError("a polygon has an odd number of coordinates")
    return [shapes.numbers(polygon) for polygon in segmentation if len(polygon) >= 6] or None


def _is_set(flag: Any) -> bool:
    return bool(flag) and str(flag).strip().lower() not in ("0", "false")


def _settle_crowds(instances: list[Instance], crowds: str | None) -> None:
    """CVAT, whose objects say if they are ``occluded``, marks every brush mask as a crowd.

    So do some converters. That shows in a class of nothing but crowds, which could not be learnt.
    """
    singly = {found.name for found in instances if not found.crowd}
    for found in instances:
        if found.crowd and crowds != "ignore":
            brushed = found.name not in singly or "occluded" in (found.attributes or ())
            found.crowd = not (crowds == "objects" or (brushed and isinstance(found.outline, dict)))
