"""Figures of an episode, and of how the singular values changed."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw
from torch import Tensor

if TYPE_CHECKING:  # matplotlib is slow to import, and segmenting needs only the overlay
    from matplotlib.figure import Figure

_HEIGHT, _GAP, _HEADER = 192, 6, 18
BLUE, ORANGE = (0, 114, 178), (230, 159, 0)


def overlay(image: np.ndarray, mask: np.ndarray, colour: ArrayLike = BLUE) -> np.ndarray:
    """Tint an RGB image where ``mask`` is true, with one colour or with one for each pixel."""
    return np.where(mask[..., None], 0.4 * image + 0.6 * np.array(colour), image).astype(np.uint8)


def draw_episode(
    supports: Sequence[tuple[np.ndarray, np.ndarray]],
    query: np.ndarray,
    truth: np.ndarray,
    prior: np.ndarray,
    predicted: np.ndarray,
) -> np.ndarray:
    """Lay out RGB supports with their masks, the query with its truth, prior and prediction."""
    from matplotlib import colormaps

    panels = [
        *(("support", overlay(image, mask == 1)) for image, mask in supports),
        ("query and truth", overlay(query, truth == 1)),
        ("prior", colormaps["magma"](prior.clip(0, 1), bytes=True)[..., :3]),
        ("prediction", overlay(query, predicted == 1, ORANGE)),
    ]
    widths = [max(round(_HEIGHT * p.shape[1] / p.shape[0]), 1) for _, p in panels]
    sheet = Image.new("RGB", (sum(widths) + _GAP * (len(panels) - 1), _HEIGHT + _HEADER), "white")
    left = 0
    for (title, panel), width in zip(panels, widths, strict=True):
        sheet.paste(Image.fromarray(panel).resize((width, _HEIGHT)), (left, _HEADER))
        ImageDraw.Draw(sheet).text((left + 2, 3), title, "black")
        left += width + _GAP
    return np.array(sheet)


def plot_singular_values(values: Mapping[str, tuple[Tensor, Tensor]], panels: int = 6) -> "Figure":
    """Plot each layer's overall change, and each value's in the layers that changed most."""
    from matplotlib.figure import Figure

    change = {name: float((now - old).norm() / old.norm()) for name, (old, now) in values.items()}
    most = sorted(change, key=change.__getitem__, reverse=True)[:panels]
    columns = min(len(most), 3)
    figure = Figure((11, 3.4 + 2.2 * -(-len(most) // columns)), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False)[:, 0]
    axes = top.subplots()
    axes.bar(list(change), [100 * share for share in change.values()])
    axes.tick_params("x", labelrotation=90, labelsize=7)
    axes.set(title="Change of each layer's singular values", ylabel="% of their norm")
    for i, name in enumerate(most):
        old, now = values[name]
        axes = bottom.add_subplot(-(-len(most) // columns), columns, i + 1)
        axes.axhline(0, color="grey", linewidth=0.5)
        axes.plot(range(1, len(old) + 1), (now - old).float(), linewidth=0.8)
        axes.set(title=name, xlabel="rank before tuning", ylabel="change")
    return figure
