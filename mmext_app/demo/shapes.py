"""Generated images of shapes, saved as class folders."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

CLASSES = ("cross", "disc", "grid", "ring", "stripes", "triangle")


def draw_shape(name: str, size: int, rng: np.random.Generator) -> Image.Image:
    """Draw one light shape on a dark gradient. Colour, place and size say nothing of its class."""
    corners = Image.fromarray(rng.integers(0, 110, (2, 2, 3), dtype=np.uint8))
    side = 2 * size  # drawn large and reduced, for smooth edges
    image = corners.resize((side, side), Image.Resampling.BILINEAR)
    draw = ImageDraw.Draw(image)
    colour = tuple(rng.integers(150, 256, 3).tolist())
    r = rng.uniform(0.26, 0.38) * side
    x, y = rng.uniform(r, side - r, 2)
    box = (x - r, y - r, x + r, y + r)
    if name == "disc":
        draw.ellipse(box, colour)
    elif name == "ring":
        draw.ellipse(box, outline=colour, width=round(r / 4))
    elif name == "triangle":
        draw.polygon([(x, y - r), (x + r, y + r), (x - r, y + r)], colour)
    else:
        offsets, width = ([0], r / 2) if name == "cross" else ([-r * 0.8, 0, r * 0.8], r / 4)
        for offset in offsets:
            draw.line([(x - r, y + offset), (x + r, y + offset)], colour, round(width))
            if name != "stripes":
                draw.line([(x + offset, y - r), (x + offset, y + r)], colour, round(width))
    return image.reduce(2)


def write_class_folders(root: Path, train: int, val: int, size: int) -> None:
    """Write ``root/{train,val}/CLASS/*.jpg``, with that many images per class."""
    rng = np.random.default_rng(0)
    for split, count in (("train", train), ("val", val)):
        for name in CLASSES:
            folder = root / split / name
            folder.mkdir(parents=True, exist_ok=True)
            for i in range(count):
                draw_shape(name, size, rng).save(folder / f"{i:03}.jpg", quality=92)
