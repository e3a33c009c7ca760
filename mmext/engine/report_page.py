"""Laying out ``report.html``: one file that holds its own images, and runs no script."""

import base64
import io
from collections.abc import Mapping, Sequence
from html import escape

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from mmext.engine.history import Outcome, shown

Curves = dict[str, tuple[np.ndarray, ...]]
"""Each curve's x and y values, by its name."""

_MOST_POINTS = 300
_STYLE = """
body { font: 15px system-ui, sans-serif; max-width: 72rem; margin: 1.5rem auto; padding: 0 1rem }
h2 { font-size: 1.15rem; margin-top: 2rem }
th, td { text-align: left; padding: 0.2rem 1.5rem 0.2rem 0; overflow-wrap: anywhere }
img { max-width: 100% }
pre { background: #f3f3f3; padding: 0.8rem; white-space: pre-wrap; overflow-wrap: anywhere }
"""


def report_page(
    title: str,
    facts: Mapping[str, str],
    outcomes: Sequence[Outcome],
    images: Mapping[str, Image.Image],
    commands: Sequence[str],
    config: str,
) -> str:
    """Return the page.

    Args:
        commands: The one that started the run, then any others that resumed it.
        config: The text of the run's settled config.
    """
    first, *later = (f"<pre>{escape(command)}</pre>" for command in commands)
    parts = [
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>",
        _table(list(facts.items())),
        f"<h2>Before and after</h2>{_scores(outcomes)}",
        *(f"<h2>{escape(name)}</h2>{_image(image, name)}" for name, image in images.items()),
        f"<h2>Repeat this run</h2>{first}",
        *(f"<p>It was resumed with:</p>{command}" for command in later),
        f"<details><summary>The full config</summary><pre>{escape(config)}</pre></details>",
    ]
    return "\n".join(parts) + "\n"


def draw_curves(plots: Mapping[str, Curves], unit: str) -> Image.Image:
    """Draw the plots side by side. A long curve is averaged over runs of points."""
    figure = Figure(figsize=(5.7 * len(plots), 3.6), layout="tight")
    for axes, (title, curves) in zip(
        figure.subplots(1, len(plots), squeeze=False)[0], plots.items(), strict=True
    ):
        for name, columns in curves.items():
            count = min(len(columns[0]), _MOST_POINTS)
            x, y = ([part.mean() for part in np.array_split(c, count)] for c in columns)
            axes.plot(x, y, marker="o" if count <= 30 else None, markersize=4, label=name)
        axes.set(title=title, xlabel=unit)
        axes.grid(alpha=0.3)
        axes.legend()
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba()))


def _scores(outcomes: Sequence[Outcome]) -> str:
    if not outcomes:
        return "<p>This run has no validation score.</p>"
    rows = [
        (o.metric, "not measured" if o.before is None else shown(o.before), shown(o.after))
        for o in outcomes
    ]
    table = _table([("Score", "Before training", "After"), *rows])
    return f"{table}<p>{escape(outcomes[0].note)}</p>"


def _table(rows: Sequence[Sequence[str]]) -> str:
    lines = (
        f"<tr><th>{escape(name)}</th>{''.join(f'<td>{escape(cell)}</td>' for cell in cells)}</tr>"
        for name, *cells in rows
    )
    return f"<table>{''.join(lines)}</table>"


def _image(image: Image.Image, name: str) -> str:
    with io.BytesIO() as file:
        image.convert("RGB").save(file, "JPEG", quality=90, subsampling=0)
        data = base64.b64encode(file.getvalue()).decode()
    return f'<img alt="{escape(name)}" src="data:image/jpeg;base64,{data}">'
