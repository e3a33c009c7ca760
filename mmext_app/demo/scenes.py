"""Generated images of two patterned shapes side by side, with their masks."""

import colorsys
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from pycocotools import mask as rle

_PATTERNS = ("plain", "striped", "dotted")
COLOURS = ("red", "lime", "cyan", "violet")
CLASSES = tuple(f"{_PATTERNS[i % 3]}_{COLOURS[i % 4]}" for i in range(12))


def draw_scenes(
    count: int, height: int, seed: int, group: int = 3
) -> Iterator[tuple[Image.Image, np.ndarray]]:
    """Yield images with label maps. Both classes come from one run of ``group`` classes."""
    rng = np.random.default_rng(seed)
    y, x = np.mgrid[:height, : 2 * height]
    patterns = (np.ones_like(x), (x + y) // 4 % 2, (x % 8 < 4) | (y % 8 < 4))
    for i in range(count):
        corners = Image.fromarray(rng.integers(0, 110, (2, 2, 3), dtype=np.uint8))
        image = np.array(corners.resize((2 * height, height), Image.Resampling.BILINEAR))
        labels = Image.new("L", (2 * height, height))
        first = i * group % len(CLASSES)
        turn = i * group // len(CLASSES)
        for side, index in enumerate(rng.permutation([first + (turn + k) % group for k in (0, 1)])):
            radius = rng.uniform(0.3, 0.46) * height
            cx, cy = rng.uniform(radius, height - radius, 2)
            circle = (cx + side * height, cy, radius)
            sides, turned = int(rng.integers(4, 9)), rng.uniform(0, 90)
            ImageDraw.Draw(labels).regular_polygon(circle, sides, turned, int(index) + 1)
            colour = np.array(colorsys.hsv_to_rgb(index % 4 / 4, 0.8, rng.uniform(190, 255)))
            inside = np.asarray(labels) == index + 1
            image[inside] = colour * (0.3 + 0.7 * patterns[index % 3][inside, None])
        yield Image.fromarray(image), np.asarray(labels)


def write_masks(root: Path, train: int, val: int, height: int) -> None:
    """Write ``root/{images,masks}/{train,val}`` and ``classes.txt``."""
    for seed, (split, count) in enumerate(dict(train=train, val=val).items()):
        for folder in ("images", "masks"):
            (root / folder / split).mkdir(parents=True, exist_ok=True)
        for i, (image, labels) in enumerate(draw_scenes(count, height, seed)):
            image.save(root / "images" / split / f"{i:03}.jpg", quality=92)
            Image.fromarray(labels).save(root / "masks" / split / f"{i:03}.png")
    (root / "classes.txt").write_text("\n".join(CLASSES))


def write_objects(root: Path, train: int, val: int, height: int) -> None:
    """Write ``root/images`` and COCO-format ``train.json`` and ``val.json``, by colour alone."""
    (root / "images").mkdir(parents=True, exist_ok=True)
    categories = [dict(id=i + 1, name=name) for i, name in enumerate(COLOURS)]
    for seed, (split, count) in enumerate(dict(train=train, val=val).items()):
        images = []
        objects: list[dict[str, object]] = []
        for i, (image, labels) in enumerate(draw_scenes(count, height, seed)):
            image.save(root / "images" / (name := f"{split}{i:03}.jpg"), quality=92)
            images.append(dict(id=i, file_name=name, height=image.height, width=image.width))
            for label in np.unique(labels)[1:].tolist():
                outline = rle.encode(np.asfortranarray(labels == label))
                objects.append(
                    dict(
                        id=len(objects) + 1,
                        image_id=i,
                        category_id=(label - 1) % len(COLOURS) + 1,
                        bbox=rle.toBbox(outline).tolist(),
                        area=int(rle.area(outline)),
                        segmentation={**outline, "counts": outline["counts"].decode()},
                        iscrowd=0,
                    )
                )
        content = dict(images=images, annotations=objects, categories=categories)
        (root / f"{split}.json").write_text(json.dumps(content))
