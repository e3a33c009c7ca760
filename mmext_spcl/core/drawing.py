"""Figures of ranked results, and of how clustering went."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from mmext.data.crops import Crop, Cutter
from mmext.data.images import Rendering, read_image

if TYPE_CHECKING:  # matplotlib is slow to import, and only the plot needs it
    from matplotlib.figure import Figure

_CELL = (64, 128)
_BORDER = 3
_GAP = 4
_HEADER = 18
_PANELS = {
    "Count": ("clusters", "identities"),
    "Outlier share": ("outlier_share",),
    "Images in the largest cluster": ("largest_cluster",),
    "Pairs against true identities": ("pair_precision", "pair_recall"),
}


def thumbnail(image: np.ndarray, size: tuple[int, int], background: str = "black") -> Image.Image:
    return ImageOps.pad(Image.fromarray(image[..., ::-1]), size, color=background)


def contact_sheet(
    crops: Sequence[Crop], read: Callable[[Crop], np.ndarray], columns: int = 16, rows: int = 8
) -> Image.Image:
    """Draw the crops, or as many as fit, evenly spaced among them."""
    count = min(len(crops), columns * rows)
    width, height = (side + _GAP for side in _CELL)
    size = (max(min(count, columns), 2) * width, -(-count // columns) * height + _HEADER)
    sheet = Image.new("RGB", size, "white")
    ImageDraw.Draw(sheet).text((2, 3), f"{count} of {len(crops)} images", "black")
    for i in range(count):
        corner = (i % columns * width, i // columns * height + _HEADER)
        sheet.paste(thumbnail(read(crops[i * len(crops) // count]), _CELL, "white"), corner)
    return sheet


def draw_rankings(rows: Sequence[tuple[Crop, Sequence[tuple[Crop, bool]]]]) -> Image.Image:
    """Draw one row per (query, [(gallery crop, is a match), ...])."""
    shown = [crop for query, ranked in rows for crop in (query, *dict(ranked))]
    read = Cutter(shown, lambda path: read_image(path, Rendering(first_frame=True)))
    width, height = (side + 2 * _BORDER + _GAP for side in _CELL)
    columns = 1 + max(len(ranked) for _, ranked in rows)
    sheet = Image.new("RGB", (columns * width + 4 * _GAP, len(rows) * height + _HEADER), "white")
    draw = ImageDraw.Draw(sheet)
    draw.text((_GAP, 3), "query", "black")
    draw.text((width + 4 * _GAP, 3), "nearest first; blue: same identity, orange: other", "black")
    for y, (query, ranked) in enumerate(rows):
        cells = [(query, "black"), *((crop, "#0072b2" if ok else "#e69f00") for crop, ok in ranked)]
        for x, (crop, colour) in enumerate(cells):
            small = thumbnail(read(crop), _CELL)
            corner = (x * width + (4 if x else 1) * _GAP, y * height + _HEADER)
            sheet.paste(ImageOps.expand(small, _BORDER, colour), corner)
    return sheet


def plot_clustering(history: Sequence[Mapping[str, float]]) -> "Figure":
    """Plot one ``cluster_statistics`` per epoch."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    panels = {title: names for title, names in _PANELS.items() if names[0] in history[-1]}
    figure = Figure((3.4 * len(panels), 3), layout="constrained")
    for axes, (title, names) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        for name in filter(history[-1].__contains__, names):
            values = [row.get(name, float("nan")) for row in history]
            axes.plot(range(1, len(history) + 1), values, ".-", label=name.replace("_", " "))
        axes.set(title=title, xlabel="epoch", ylim=(0, 1.05 * axes.get_ylim()[1]))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        if len(names) > 1:
            axes.legend()
    return figure
