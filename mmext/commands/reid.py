"""``mmext search`` and ``mmext cluster``."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmext.inference import list_pictures
from mmext.results import emptied, results_folder, write_csv
from mmext_spcl.apis import ReIDInferencer
from mmext_spcl.apis.page import write_page
from mmext_spcl.core.pictures import contact_sheet


def search(
    model: Sequence[Any], queries: Path, gallery: Path, top: int, out: Path
) -> dict[str, Any]:
    inferencer = ReIDInferencer(*model)
    out = results_folder(out, "search", [queries, gallery])
    rankings = inferencer.search(queries, gallery, top, out / "gallery.safetensors")
    rows = (
        (query, rank, match, round(score, 4))
        for query, ranked in rankings.items()
        for rank, (match, score) in enumerate(ranked, 1)
    )
    write_csv(out / "results.csv", ("query", "rank", "match", "similarity"), rows)
    write_page(out / "results.html", rankings)
    return {"queries": len(rankings), "table": out / "results.csv", "page": out / "results.html"}


def cluster(
    model: Sequence[Any], pictures: Path, radii: Sequence[float], k1: int, out: Path
) -> dict[str, Any]:
    """With several radii, only count. With one, also write ``clusters.csv`` and ``sheets``."""
    inferencer, paths = ReIDInferencer(*model), list_pictures(pictures)
    if len(radii) == 1:
        out = results_folder(out, "cluster", [pictures])
    groupings = inferencer.cluster(paths, radii, k1)
    counts = [
        dict(
            eps=eps,
            clusters=int(labels.max()) + 1,
            outliers=int((labels < 0).sum()),
            largest=int((labels == 0).sum()),
        )
        for eps, labels in zip(radii, groupings, strict=True)
    ]
    if len(radii) > 1:
        return {"pictures": len(paths), "radii": counts}
    (labels,), sheets = groupings, emptied(out / "sheets")
    absolute = (path.absolute() for path in paths)  # so that the table can be trained on
    write_csv(
        out / "clusters.csv", ("path", "identity"), zip(absolute, labels.tolist(), strict=True)
    )
    for label in np.unique(labels):
        members = [paths[i] for i in np.flatnonzero(labels == label)]
        contact_sheet(members).save(sheets / ("outliers.jpg" if label < 0 else f"{label:05}.jpg"))
    return {
        "pictures": len(paths),
        "radii": counts,
        "table": out / "clusters.csv",
        "sheets": sheets,
    }
