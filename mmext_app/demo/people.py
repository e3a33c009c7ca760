"""Generated pedestrians seen by several cameras, saved in Market-1501's layout."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

CAMERAS = 4
SIZE = (64, 128)


def draw_person(identity: int, camera: int, site: int, rng: np.random.Generator) -> Image.Image:
    """Clothes follow the identity, light and background the camera, and pose is random."""
    wardrobe = np.random.default_rng([site, 0, identity])
    shirt, trousers, accent, hair = (tuple(c) for c in wardrobe.integers(0, 256, (4, 3)).tolist())
    pattern, shorts = wardrobe.integers(3), wardrobe.random() < 0.4
    scene = np.random.default_rng([site, 1, camera])
    backdrop = scene.integers(95, 165, 3) + rng.integers(-45, 45, (5, 3, 3))

    image = Image.fromarray(backdrop.astype(np.uint8)).resize(SIZE, Image.Resampling.BICUBIC)
    draw = ImageDraw.Draw(image)
    x, y = rng.uniform(26, 38), rng.uniform(2, 12)
    half, stride, skin = rng.uniform(12, 17), rng.uniform(4, 14), (214, 170, 140)
    for side in (-1, 1):
        hip, foot = (x + side * half / 2, y + 60), (x + side * stride, y + 112)
        draw.line([hip, foot], skin, 9)
        draw.line([hip, tuple(np.add(hip, foot) / 2) if shorts else foot], trousers, 14)
        draw.line([(x + side * half, y + 22), (x + side * (half + stride / 2), y + 58)], shirt, 7)
    draw.rounded_rectangle((x - half, y + 18, x + half, y + 62), 5, shirt)
    if pattern == 1:
        for top in (26, 38, 50):
            draw.rectangle((x - half, y + top, x + half, y + top + 4), accent)
    elif pattern == 2:
        draw.ellipse((x - 8, y + 30, x + 8, y + 46), accent)
    draw.ellipse((x - 8, y, x + 8, y + 19), skin)
    draw.pieslice((x - 9, y - 1, x + 9, y + 16), 180, 360, hair)

    light = scene.uniform(0.85, 1.1, 3) * rng.uniform(0.85, 1.1)
    pixels = np.asarray(image) * light + rng.normal(0, 6, (*SIZE[::-1], 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_market_layout(root: Path, site: int, identities: int, views: int) -> None:
    """Write that many training identities and as many others for testing.

    Args:
        site: Seeds the people and the cameras, so two sites are two domains.
        views: Training images of each identity from each camera.
    """
    rng = np.random.default_rng(site)
    for part, first, cameras, count in (
        ("bounding_box_train", 1, CAMERAS, views),
        ("query", identities + 1, 2, 1),
        ("bounding_box_test", identities + 1, CAMERAS, 1),
    ):
        (root / part).mkdir(parents=True, exist_ok=True)
        for person, camera, view in np.ndindex(identities, cameras, count):
            name = f"{first + person:04}_c{camera + 1}s1_{view:06}_00.jpg"
            draw_person(first + person, camera, site, rng).save(root / part / name, quality=90)
