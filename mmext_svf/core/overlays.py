"""An image with its classes tinted and outlined, above a legend."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mmext_svf.core.reference import shipped_file

# matplotlib's tab20, the strong colours first
_COLOURS = bytes.fromhex(
    "1f77b4 ff7f0e 2ca02c d62728 9467bd 8c564b e377c2 7f7f7f bcbd22 17becf "
    "aec7e8 ffbb78 98df8a ff9896 c5b0d5 c49c94 f7b6d2 c7c7c7 dbdb8d 9edae5"
)
PALETTE = np.frombuffer(bytes(3) + 13 * _COLOURS, np.uint8).reshape(-1, 3)[:256]

_BAND = 2**20  # pixels that are tinted at once
_JPEG_SIDE = 60_000  # and room for the legend
_TEXT_HEIGHTS = 12, 96
_FONT = "matplotlib", "mpl-data/fonts/ttf/DejaVuSans.ttf"  # Pillow's own has few letters


def with_legend(
    image: np.ndarray, labels: np.ndarray, entries: Sequence[tuple[int, str]]
) -> Image.Image:
    """Tint a BGR image, overwriting it. One too long for a JPEG keeps every so many pixels.

    Args:
        entries: The label and the text of each entry of the legend.
    """
    step = -(-max(labels.shape) // _JPEG_SIDE)
    image, labels = image[::step, ::step], labels[::step, ::step]
    rows, pen = _BAND // labels.shape[1], np.ones([2 + min(labels.shape) // 1000] * 2, np.uint8)
    for top in range(0, len(labels), rows):
        band, classes = image[top : top + rows], labels[top : top + rows]
        rgb = cv2.cvtColor(band, cv2.COLOR_BGR2RGB)
        colours = cv2.applyColorMap(classes, PALETTE[:, None])
        band[:] = cv2.copyTo(cv2.addWeighted(rgb, 0.4, colours, 0.6, 0), classes, rgb)
        # An outline shows a class on an object of the tint's own colour.
        band[cv2.morphologyEx(classes, cv2.MORPH_GRADIENT, pen) > 0] = 255
    legend = _legend(entries, labels.shape[1])
    sheet = Image.new("RGB", (legend.width, len(labels) + legend.height), "white")
    sheet.paste(Image.fromarray(image))
    sheet.paste(legend, (0, len(labels)))
    return sheet


def _legend(entries: Sequence[tuple[int, str]], width: int) -> Image.Image:
    """Flow the entries into lines of ``width``, or of the longest entry."""
    height = int(np.clip(width / 45, *_TEXT_HEIGHTS))
    font, line = ImageFont.truetype(str(shipped_file(*_FONT)), height), round(1.5 * height)
    lengths = [round(font.getlength(text)) + 2 * line for _, text in entries]
    width = max([width, *lengths])
    places, left, top = [], 0, 0
    for length in lengths:
        if left + length > width:
            left, top = 0, top + line
        places.append((left, top))
        left += length
    legend = Image.new("RGB", (width, top + line), "white")
    pen, gap = ImageDraw.Draw(legend), height // 4
    for (label, text), (left, top) in zip(entries, places, strict=True):
        colour = tuple(PALETTE[label].tolist()) if label else None
        pen.rectangle((left + gap, top + gap, left + line - gap, top + line - gap), colour, "black")
        pen.text((left + line, top + line // 2), text, "black", font, "lm")
    return legend
