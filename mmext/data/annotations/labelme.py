"""LabelMe's JSON: one file for each image."""

import base64
import io
import math
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as rle

from mmext.data.annotations import shapes
from mmext.data.annotations.objects import AnnotatedImage, Instance, class_name

_CIRCLE = np.exp(np.linspace(0, 2j * math.pi, 64, endpoint=False))


def parse_labelme(content: dict[str, Any], path: Path) -> AnnotatedImage:
    """Return the image under its ``imagePath``. Shapes of one label and group are one object."""
    width, height = (int(content.get(key) or 0) for key in ("imageWidth", "imageHeight"))
    image = AnnotatedImage(content.get("imagePath") or "", str(path), width, height, layered=True)
    groups: dict[tuple[str, str], Instance] = {}
    for number, shape in enumerate(content["shapes"], 1):
        with image.reading(f"shape {number}"):
            name, group = class_name(shape["label"]), shape.get("group_id")
            outline = _outline(shape, height, width)
            if first := groups.get((name, str(group))):
                first.outline = _joined(first.outline or [], outline, height, width)
                first.box = shapes.box_of(first.outline)
                continue
            image.instances.append(Instance(name, shapes.box_of(outline), outline))
            if group is not None:
                groups[name, str(group)] = image.instances[-1]
                image.instances[-1].attributes = dict(group_id=group)
    return image


def _outline(shape: dict[str, Any], height: int, width: int) -> shapes.Outline:
    kind = shape.get("shape_type") or "polygon"
    points = shapes.numbers(value for x, y in shape["points"] for value in (x, y))
    if kind in ("polygon", "oriented_rectangle", "rotation") and len(points) >= 6:
        return [points]
    if kind == "rectangle":
        return [shapes.corners(shapes.bounds(points))]
    if kind == "circle":
        centre, rim = np.array(points).view(complex)
        return [(centre + abs(rim - centre) * _CIRCLE).view(float).tolist()]
    if kind == "mask":
        canvas, corner = Image.new("1", (width, height)), (round(points[0]), round(points[1]))
        try:
            patch = Image.open(io.BytesIO(base64.b64decode(shape["mask"])))
            canvas.paste(Image.fromarray(np.asarray(patch) > 0), corner)
        except OSError:
            raise ValueError("its mask is damaged") from None
        return shapes.encode(np.asarray(canvas))
    raise ValueError(f"this {kind} of {len(points) // 2} points encloses no area")


def _joined(a: shapes.Outline, b: shapes.Outline, height: int, width: int) -> shapes.Outline:
    if isinstance(a, list) and isinstance(b, list):
        return a + b
    return shapes.as_text(rle.merge([shapes.as_runs(part, height, width) for part in (a, b)]))
