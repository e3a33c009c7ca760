"""Drawing a data set's samples as they leave its pipeline, with labels or predictions."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import cv2
import numpy as np
from matplotlib import colormaps, font_manager
from PIL import Image, ImageDraw, ImageFont, ImageOps

from mmext.data.masks import IGNORE

Panel = tuple[Image.Image, str]
"""An image and its caption."""

_SIDE, _CAPTION, _GAP, _SHEET_WIDTH = 224, 18, 8, 1400
_IGNORED_COLOUR = (255, 255, 255)
_THUMBNAIL = (128, 128)
_LEAST_SCORE = 0.3  # of a detection that is drawn


def class_names(dataset: Any) -> Sequence[str]:
    return getattr(dataset, "metainfo", {}).get("classes") or ()


def draw_sample(item: dict[str, Any], classes: Sequence[str], training: bool) -> list[Panel]:
    """Draw what a data set returned: one panel, or for an episode its supports and its query."""
    inputs, sample = item["inputs"], item["data_samples"]
    if isinstance(inputs, dict):
        pairs = zip(inputs["supports"], inputs["support_masks"], strict=True)
        names = ("", sample.class_name)
        supports = [
            (_segments(_rgb(image), mask.numpy(), names)[0], "support") for image, mask in pairs
        ]
        query, _ = _label_map(_rgb(inputs["query"]), sample.gt_sem_seg, sample, names, training)
        return [*supports, (query, f"query: {sample.class_name}")]
    image = _rgb(inputs)
    if "gt_instances" in sample:
        return [_objects(image, sample.gt_instances, sample, classes, training)]
    if "gt_sem_seg" in sample:
        return [_label_map(image, sample.gt_sem_seg, sample, classes, training)]
    if "identity" in sample:
        return [(_fitted(image), sample.identity or "unlabelled")]
    labelled = classes and "gt_label" in sample
    return [(_fitted(image), classes[int(sample.gt_label)] if labelled else "unlabelled")]


def draw_prediction(
    batch: dict[str, Any], index: int, output: Any, classes: Sequence[str]
) -> list[Panel]:
    """Draw a sample of a validation batch with its labels, and then the model's ``output`` for it.

    Returns:
        No panel, if the output is no class, objects or label map.
    """
    if not any(key in output for key in ("pred_label", "pred_instances", "pred_sem_seg")):
        return []
    inputs, sample, output = batch["inputs"], batch["data_samples"][index], output.cpu()
    is_episode = isinstance(inputs, dict)
    inputs = {key: part[index] for key, part in inputs.items()} if is_episode else inputs[index]
    *supports, (truth, label) = draw_sample(
        dict(inputs=inputs, data_samples=sample), classes, False
    )
    image = _rgb(inputs["query"] if is_episode else inputs)
    if "pred_label" in output:
        predicted = classes[int(output.pred_label)]
        return [(truth, f"✓ {predicted}" if predicted == label else f"✗ {predicted}, not {label}")]
    if "pred_instances" in output:
        found = output.pred_instances[output.pred_instances.scores >= _LEAST_SCORE]
        panel, _ = _objects(image, found, sample, classes, False)
    else:
        names = ("", sample.class_name) if is_episode else classes
        panel, _ = _label_map(image, output.pred_sem_seg, sample, names, False)
    return [*supports, (truth, "ground truth"), (panel, "prediction")]


def draw_thumbnail(inputs: Any) -> Image.Image:
    return ImageOps.contain(Image.fromarray(_rgb(inputs)), _THUMBNAIL)


def draw_sheet(samples: Sequence[Sequence[Panel]], columns: int | None = None) -> Image.Image:
    """Lay the samples out in rows, keeping each one's panels together.

    Args:
        columns: The samples in a row. Default: as many as fit a screen.
    """
    width = max(image.width for panels in samples for image, _ in panels) + _GAP
    group = max(map(len, samples))
    columns = columns or min(max(_SHEET_WIDTH // (width * group), 1), len(samples))
    height = max(image.height for panels in samples for image, _ in panels) + _CAPTION + _GAP
    size = (columns * group * width + _GAP, -(-len(samples) // columns) * height + _GAP)
    sheet = Image.new("RGB", size, "white")
    for i, panels in enumerate(samples):
        for j, (image, caption) in enumerate(panels):
            cell = Image.new("RGB", (width - _GAP, height), "white")  # cuts a long caption short
            cell.paste(image)
            ImageDraw.Draw(cell).text((0, image.height + 2), caption, "black", _font())
            sheet.paste(
                cell, (_GAP + (i % columns * group + j) * width, _GAP + i // columns * height)
            )
    return sheet


def _objects(
    image: np.ndarray, objects: Any, sample: Any, classes: Sequence[str], training: bool
) -> Panel:
    labels = objects.labels.tolist()
    # A test pipeline resizes the image alone, since predictions are scored at the original size.
    height, width = image.shape[:2] if training else sample.ori_shape
    shown = image.shape[:2] if training else sample.img_shape
    image = image[: shown[0], : shown[1]].copy()
    masks = objects.get("masks", ())  # labels come in mmdet's own types, predictions as tensors
    masks = masks.to_ndarray() if hasattr(masks, "to_ndarray") else np.asarray(masks)
    for label, mask in zip(labels, masks, strict=False):
        _tint(image, _resized(mask, shown) > 0, _colour(label + 1))
    panel = _fitted(image)
    boxes = getattr(objects.bboxes, "tensor", objects.bboxes).float().numpy()
    boxes = boxes * np.tile([panel.width / width, panel.height / height], 2)
    draw = ImageDraw.Draw(panel)
    for label, box in zip(labels, boxes, strict=True):
        draw.rectangle(box.tolist(), outline=_colour(label + 1), width=2)
        draw.text(
            box[:2] + 2, classes[label], "white", _font(), stroke_width=1, stroke_fill="black"
        )
    return panel, f"{len(labels)} objects"


def _label_map(
    image: np.ndarray, labels: Any, sample: Any, classes: Sequence[str], training: bool
) -> Panel:
    mask = labels.data[0].numpy()
    if not training:  # it keeps its original size, and the image may be padded
        rows, columns = sample.get("content_shape") or image.shape[:2]
        margins = ((0, image.shape[0] - rows), (0, image.shape[1] - columns))
        mask = np.pad(_resized(mask, (rows, columns)), margins, constant_values=IGNORE)
    return _segments(image, mask, classes)


def _segments(image: np.ndarray, mask: np.ndarray, classes: Sequence[str]) -> Panel:
    """Tint each class but 0, and write its name where it is thickest. Ignored pixels are pale."""
    present = np.unique(mask).tolist()
    for label in filter(None, present):
        _tint(image, mask == label, _IGNORED_COLOUR if label == IGNORE else _colour(label))
    panel = _fitted(image)
    small, draw = _resized(mask, panel.size[::-1]), ImageDraw.Draw(panel)
    for label in (label for label in present if label != IGNORE and (small == label).any()):
        depth = cv2.distanceTransform(np.pad(small == label, 1).astype(np.uint8), cv2.DIST_L2, 3)
        row, column = divmod(int(depth.argmax()), depth.shape[1])
        style: dict[str, Any] = dict(anchor="mm", stroke_width=1, stroke_fill="black")
        draw.text((column, row), classes[label], "white", _font(), **style)
    return panel, "pale: ignored" * (IGNORE in present)


def _rgb(inputs: Any) -> np.ndarray:
    return inputs.permute(1, 2, 0).numpy()[..., ::-1].clip(0, 255).astype(np.uint8, order="C")


def _fitted(image: np.ndarray) -> Image.Image:
    return ImageOps.contain(Image.fromarray(image), (_SIDE, _SIDE))


def _resized(mask: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    size = (shape[1], shape[0])
    return cv2.resize(mask.astype(np.uint16), size, interpolation=cv2.INTER_NEAREST_EXACT)


def _tint(image: np.ndarray, where: np.ndarray, colour: tuple[int, ...]) -> None:
    image[where] = (image[where] + np.array(colour)) // 2
    if colour != _IGNORED_COLOUR:
        outlines, _ = cv2.findContours(where.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        cv2.drawContours(image, outlines, -1, colour, max(max(image.shape) // _SIDE, 1))


def _colour(label: int) -> tuple[int, ...]:
    return tuple(map(int, colormaps["tab10"]((label - 1) % 10, bytes=True)[:3]))


@cache
def _font() -> ImageFont.FreeTypeFont:
    """Pillow's own font has few letters beyond ASCII."""
    return ImageFont.truetype(font_manager.findfont("DejaVu Sans"), 12)
