"""Ranked crops as one HTML file that needs nothing else."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from html import escape
from pathlib import Path

import numpy as np

from mmext.data.crops import Crop
from mmext_spcl.core.pictures import thumbnail

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>Search results</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body { font: 14px system-ui, sans-serif; margin: 1rem }
section { display: flex; gap: 8px; padding: 10px 0; border-top: 1px solid #ccc; overflow-x: auto }
figure { margin: 0; flex: 0 0 96px }
figure:first-child { margin-right: 20px; font-weight: bold }
figcaption { font-size: 11px; overflow-wrap: anywhere; white-space: pre-wrap }
</style>
<h1>Search results</h1>
<p>Each row has a query, then the nearest gallery images with their cosine similarity.</p>
"""
MAX_QUERIES = 500


def write_page(
    path: Path,
    rankings: Mapping[Crop, Sequence[tuple[Crop, float]]],
    read: Callable[[Crop], np.ndarray],
) -> None:
    """Show the first ``MAX_QUERIES``: with more, browsers slow down."""
    with path.open("w", encoding="utf-8", errors="replace") as page:
        page.write(_HEAD)
        if len(rankings) > MAX_QUERIES:
            page.write(
                f"<p>These are {MAX_QUERIES} of {len(rankings)} queries. The CSV has all.</p>"
            )
        for query, ranked in list(rankings.items())[:MAX_QUERIES]:
            cells = (_figure(crop, read(crop), f"{score:.3f}") for crop, score in ranked)
            page.write(
                f"<section>{_figure(query, read(query), 'query')}{''.join(cells)}</section>\n"
            )


def _figure(crop: Crop, image: np.ndarray, label: str) -> str:
    name = str(crop._replace(path=Path(crop.path).name))
    with io.BytesIO() as file:
        thumbnail(image, (96, 144), "white").save(file, "JPEG", quality=85)
        source = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
    return (
        f'<figure title="{escape(str(crop))}"><img alt="" src="{source}">'
        f"<figcaption>{label}\n{escape(name)}</figcaption></figure>"
    )
