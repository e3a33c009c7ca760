"""Segmenting real photos from one box, with no training. The photos come with our dependencies."""

from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from matplotlib import font_manager
from PIL import Image, ImageDraw, ImageFont, ImageOps

from mmext.messages import StackError
from mmext_app.demo.report import Result
from mmext_app.screen import say
from mmext_svf.apis import Box, FewShotInferencer
from mmext_svf.core.figures import BLUE, ORANGE, overlay

EXAMPLE = ("matplotlib", "mpl-data/sample_data/grace_hopper.jpg")
HEAD = (150, 110, 370, 345)
QUERIES = ("astronaut.png", "camera.png", "chelsea.png")  # of scikit-image; the last is a cat
CREDITS = """grace_hopper.jpg, from matplotlib: United States Navy, public domain.
astronaut.png, from scikit-image: NASA, public domain.
camera.png, from scikit-image: Lav Varshney, CC0.
chelsea.png, from scikit-image: Stefan van der Walt, CC0.
"""
_SIDE, _GAP, _CAPTION = 360, 8, 44


def run(folder: Path) -> list[Result]:
    """Write ``segmented.jpg``. Nothing trains, so the demo's table gets no row."""
    if find_spec("skimage") is None:
        raise StackError("The demo's photos come with scikit-image. Run: pip install scikit-image")
    say("Segmenting real photos: loading DINOv2-S (88 MB on first use)")
    example = _photo(*EXAMPLE)
    queries = [_photo("skimage", f"data/{name}") for name in QUERIES]
    results = [*FewShotInferencer().segment(queries, {"head": [(example, Box(*HEAD))]})]

    marked = example.copy()
    ImageDraw.Draw(marked).rectangle(HEAD, outline=ORANGE, width=7)
    panels = [(marked, "Example: a human head")]
    for name, query, result in zip(QUERIES, queries, results, strict=True):
        assert result is not None  # only a reader that skips files gives None
        drawn = Image.fromarray(overlay(np.asarray(query), result.labels > 0, BLUE))
        caption = f"{'found' if result.labels.any() else 'not found'}: {result.presence[0]:.2f}"
        panels.append((drawn, caption))
        say(f"{name}  {caption}")
    folder.mkdir(parents=True, exist_ok=True)
    _strip(panels).save(folder / "segmented.jpg", quality=88)
    (folder / "credits.txt").write_text(CREDITS)
    return []


def _photo(package: str, name: str) -> Image.Image:
    with files(package).joinpath(name).open("rb") as file:
        return Image.open(file).convert("RGB")


def _strip(panels: list[tuple[Image.Image, str]]) -> Image.Image:
    strip = Image.new("RGB", (len(panels) * (_SIDE + _GAP) - _GAP, _SIDE + _CAPTION), "white")
    font = ImageFont.truetype(font_manager.findfont("DejaVu Sans"), 26)
    for i, (image, caption) in enumerate(panels):
        left = i * (_SIDE + _GAP)
        strip.paste(ImageOps.fit(image, (_SIDE, _SIDE)), (left, 0))
        middle = (left + _SIDE // 2, _SIDE + _CAPTION // 2)
        ImageDraw.Draw(strip).text(middle, caption, "black", font, anchor="mm")
    return strip
