"""Holding annotations against the image that they are for."""

import numpy as np

from mmext.data.annotations import shapes
from mmext.data.annotations.objects import AnnotatedImage, Instance
from mmext.data.masks import upright_size


def fit_to_image(image: AnnotatedImage) -> None:
    """Turn the objects upright, clip their boxes and fill in their areas, in place.

    Those that cover nothing of the image move to its ``faults``.

    Raises:
        ValueError: If the image cannot be opened, or has another size than its annotations.
    """
    (width, height), turn = upright_size(image.path, header_only=True)
    if (image.height, image.width) == (width, height) != (height, width):
        (width, height), turn = upright_size(image.path)
    stated = (image.width or width, image.height or height)
    drawn_on_stored = stated != (width, height)
    if drawn_on_stored and (turn < 5 or stated != (height, width)):
        raise ValueError(
            f"{image.path} is {width}x{height} when upright, but its annotations in "
            f"{image.source} are for {stated[0]}x{stated[1]}."
        )
    instances, image.instances = image.instances, []
    image.width, image.height = width, height
    for found in instances:
        with image.reading(f"a {found.name} in {image.path}"):
            if isinstance(found.outline, dict) and tuple(found.outline["size"]) != stated[::-1]:
                raise ValueError("its mask has another size than the image")
            if drawn_on_stored:
                _turn(found, turn, width, height)
            _clip(found, width, height)
            image.instances.append(found)


def _clip(found: Instance, width: int, height: int) -> None:
    left, top, right, bottom = box = found.box
    left, top, right, bottom = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
    area = max(right - left, 0) * max(bottom - top, 0)
    if not area or (area < 1 and max(right, bottom) < 2):
        sides = ", ".join(f"{side:g}" for side in box)
        cause = "is in shares of the image's size, not in pixels" if area else "covers nothing"
        raise ValueError(f"its box ({sides}) {cause}")
    found.box = left, top, right, bottom
    if not found.area > 0:
        found.area = (found.outline and shapes.area_of(found.outline, height, width)) or area


def _turn(found: Instance, turn: int, width: int, height: int) -> None:
    """EXIF's orientations 5 to 8 swap the axes, and then mirror none, one or both."""
    mirrors_x, mirrors_y = turn in (6, 7), turn in (7, 8)

    def turned(points: list[float]) -> list[float]:
        ys, xs = np.reshape(points, (-1, 2)).T
        pairs = width - xs if mirrors_x else xs, height - ys if mirrors_y else ys
        return np.column_stack(pairs).ravel().tolist()

    found.box = shapes.bounds(turned(list(found.box)))
    if isinstance(found.outline, list):
        found.outline = [turned(polygon) for polygon in found.outline]
    elif found.outline:
        mask = shapes.decode(found.outline, width, height).T
        found.outline = shapes.encode(mask[:: -1 if mirrors_y else 1, :: -1 if mirrors_x else 1])
