"""PASCAL VOC's XML: one file for each image."""

from pathlib import Path
from xml.etree.ElementTree import Element

from mmext.data.annotations import shapes
from mmext.data.annotations.objects import AnnotatedImage, Instance, class_name


def parse_voc(root: Element, path: Path) -> AnnotatedImage:
    """Return the image under its ``filename``.

    Coordinates are taken as written: PASCAL counted from 1, but most tools count from 0.
    """
    width, height = (
        round(float((root.findtext(f"size/{side}") or "").strip() or 0))
        for side in ("width", "height")
    )
    image = AnnotatedImage((root.findtext("filename") or "").strip(), str(path), width, height)
    for number, node in enumerate(root.findall("object"), 1):
        with image.reading(f"object {number}"):
            image.instances.append(_instance(node))
    return image


def _instance(node: Element) -> Instance:
    attributes = {
        row.findtext("name", ""): row.findtext("value") for row in node.findall("attributes/*")
    }
    sides = [_text(node, f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")]
    box = shapes.bounds(shapes.numbers(sides))
    outline = None
    if len(points := node.findall("polygon/*")) >= 6 and not len(points) % 2:
        outline = [shapes.numbers(point.text for point in points)]  # Roboflow's x1, y1, x2, ...
    elif degrees := float(attributes.get("rotation") or 0):  # CVAT's turned box
        outline = [shapes.corners(box, degrees)]
        box = shapes.box_of(outline)
    return Instance(class_name(node.findtext("name")), box, outline, attributes=attributes or None)


def _text(node: Element, field: str) -> str:
    if not (text := node.findtext(field, "").strip()):
        raise KeyError(field)
    return text
