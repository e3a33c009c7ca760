"""Rankings and clusters as HTML pages that hold their own thumbnails."""

import base64
import io
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from pathlib import Path

import numpy as np

from mmext.cores import in_order
from mmext.data.crops import Crop
from mmext_spcl.apis.inputs import evenly
from mmext_spcl.core.drawing import thumbnail

Read = Callable[[Crop], np.ndarray]

MAX_ROWS = 500
"""With thumbnails for more queries or clusters, browsers slow down."""

_PER_CLUSTER = 12
_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>{title}</title>
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
body {{ font: 14px system-ui, sans-serif; margin: 1rem }}
h2 {{ font-size: 15px; margin: 0; padding-top: 10px; border-top: 1px solid #ccc }}
h2 small {{ font-weight: normal }}
section {{ display: flex; gap: 6px; padding: 8px 0; overflow-x: auto }}
section:has(.query) {{ border-top: 1px solid #ccc }}
figure {{ margin: 0; flex: 0 0 96px; border: 3px solid transparent }}
figure img {{ display: block }}
figcaption {{ font-size: 11px; overflow-wrap: anywhere; white-space: pre-wrap }}
details {{ margin-bottom: 10px; white-space: pre-wrap }}
form {{ position: sticky; top: 0; z-index: 1; padding: 8px 0; background: white }}
input {{ vertical-align: middle }}
.query {{ margin-right: 20px; font-weight: bold }}
.right {{ border-color: #0072b2 }}
.wrong {{ border-color: #e69f00 }}
.cut {{ opacity: 0.15 }}
</style>
<h1>{title}</h1>
"""
_CUT_OFF = """<form><label>Similarity cut-off
<input type="range" min="{low:.2f}" max="1" step="0.01" value="{low:.2f}"></label>
<output></output></form>
<script>
const slider = document.querySelector("input");
const count = (kind) => document.querySelectorAll(`figure[data-score]${{kind}}`).length;
const kept = (kind) => `${{count(kind + ":not(.cut)")}} of ${{count(kind)}}`;
function cut() {{
  for (const figure of document.querySelectorAll("figure[data-score]"))
    figure.classList.toggle("cut", +figure.dataset.score < +slider.value);
  const marks = count(".right") + count(".wrong")
    ? `: ${{kept(".right")}} right ones and ${{kept(".wrong")}} wrong ones` : "";
  document.querySelector("output").textContent =
    `${{(+slider.value).toFixed(2)}} keeps ${{kept("")}} matches${{marks}}`;
}}
slider.addEventListener("input", cut);
addEventListener("DOMContentLoaded", cut);
</script>
"""
_MARKS = {"right": " ✓", "wrong": " ✗"}


def write_search_page(
    path: Path, rankings: Mapping[Crop, Sequence[tuple[Crop, float]]], read: Read, marked: bool
) -> None:
    """Show each query's matches, under a slider that fades those below a similarity.

    Args:
        marked: Say which matches have the query's identity, and which have another.
    """
    shown = list(rankings.items())[:MAX_ROWS]

    def row(entry: tuple[Crop, Sequence[tuple[Crop, float]]]) -> str:
        query, ranked = entry
        cells = (
            _figure(crop, read, _verdict(crop, query.label if marked else None), score)
            for crop, score in ranked
        )
        return f"<section>{_figure(query, read, 'query')}{''.join(cells)}</section>\n"

    notes = ["Each row has a query, then its nearest matches with their cosine similarity."]
    if marked:
        notes.append("Blue ✓ is the query's identity, and orange ✗ is another.")
    if len(rankings) > MAX_ROWS:
        notes.append(f"These are {MAX_ROWS} of {len(rankings)} queries. The CSV has all.")
    lowest = min((score for _, ranked in shown for _, score in ranked), default=0.0)
    slider = _CUT_OFF.format(low=np.floor(100 * lowest) / 100)
    _write(path, "Search results", notes, [slider, *in_order(row, shown)])


def write_cluster_page(
    path: Path,
    groups: Mapping[str, Sequence[Crop]],
    read: Read,
    readable: Callable[[Sequence[Crop]], list[Crop]],
    name_of: Callable[[Crop], str],
) -> None:
    """List the clusters, each with some of its crops and the names of all.

    Args:
        groups: By the name of their contact sheet, which is a number or ``outliers``.
        readable: Picks the crops that ``read`` is known to read.
    """
    marked = len({crop.label for crops in groups.values() for crop in crops} - {None}) > 1

    def section(entry: tuple[int, tuple[str, Sequence[Crop]]]) -> str:
        position, (name, crops) = entry
        labels = Counter(crop.label for crop in crops if crop.label is not None)
        usual = labels.most_common(1)[0][0] if marked and labels and name.isdigit() else None
        shown = readable(crops) if position < MAX_ROWS or not name.isdigit() else []
        cells = (_figure(c, read, _verdict(c, usual)) for c in evenly(shown, _PER_CLUSTER))
        facts = _counts(crops)
        if usual is not None:
            facts += f"; {labels[usual]} of {labels.total()} labelled have the identity {usual}"
        title = f"Cluster {int(name)}" if name.isdigit() else "Outliers"
        files = "\n".join(escape(name_of(crop)) for crop in crops)
        return (
            f'<h2><a href="sheets/{name}.jpg">{title}</a> <small>{escape(facts)}</small></h2>'
            f"<section>{''.join(cells)}</section>"
            f"<details><summary>File names</summary>{files}</details>\n"
        )

    notes = ["The largest cluster comes first. Each title opens a contact sheet with more crops."]
    if marked:
        notes.append("Blue ✓ is a cluster's most common identity, and orange ✗ is another.")
    if len(groups) > MAX_ROWS:
        notes.append(f"Only the first {MAX_ROWS} clusters have thumbnails here.")
    _write(path, "Clusters", notes, in_order(section, enumerate(groups.items())))


def _write(path: Path, title: str, notes: Sequence[str], parts: Iterable[str]) -> None:
    with path.open("w", encoding="utf-8", errors="replace") as page:
        page.write(f"{_HEAD.format(title=title)}<p>{' '.join(notes)}</p>\n")
        page.writelines(parts)


def _counts(crops: Sequence[Crop]) -> str:
    counts = dict(
        crop=len(crops),
        tracklet=len({crop.tracklet for crop in crops} - {None}),
        camera=len({crop.camera for crop in crops} - {None}),
    )
    return ", ".join(f"{n} {word}{'s' * (n > 1)}" for word, n in counts.items() if n)


def _verdict(crop: Crop, identity: object) -> str:
    if crop.label is None or identity is None:
        return ""
    return "right" if crop.label == identity else "wrong"


def _figure(crop: Crop, read: Read, kind: str, score: float | None = None) -> str:
    with io.BytesIO() as file:
        thumbnail(read(crop), (96, 144), "white").save(file, "JPEG", quality=85)
        source = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
    heading = ("query" if kind == "query" else "") if score is None else f"{score:.3f}"
    lines = (
        (heading + _MARKS.get(kind, "")).strip(),
        crop.tracklet and f"track {crop.tracklet}",
        str(crop._replace(path=Path(crop.path).name)),
    )
    caption = escape("\n".join(filter(None, lines)))
    data = "" if score is None else f' data-score="{score:.4f}"'
    return (
        f'<figure class="{kind}"{data} title="{escape(str(crop))}"><img alt="" src="{source}">'
        f"<figcaption>{caption}</figcaption></figure>"
    )
