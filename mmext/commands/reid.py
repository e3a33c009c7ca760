"""``mmext search`` and ``mmext cluster``."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmext.inference import list_pictures
from mmext.io.results import new_results, write_csv
from mmext_spcl.apis import ReIDInferencer
from mmext_spcl.apis.page import write_page
from mmext_spcl.core.pictures import contact_sheet

_INDEX = "gallery.safetensors"


def search(
    model: Sequence[Any], queries: Path, gallery: Path, top: int, out: Path
) -> dict[str, Any]:
    inferencer = ReIDInferencer(*model)
    with new_results(out, "search", [queries, gallery], _INDEX) as stage:
        rankings = inferencer.search(queries, gallery, top, out / _INDEX)
        rows = (
            (query, rank, match, round(score, 4))
            for query, ranked in rankings.items()
            for rank, (match, score) in enumerate(ranked, 1)
        )
        write_csv(stage / "results.csv", ("query", "rank", "match", "similarity"), rows)
        write_page(stage / "results.html", rankings)
    return {"queries": len(rankings), "table": out / "results.csv", "page": out / "results.html"}


def cluster(
    model: Sequence[Any], pictures: Path, radii: Sequence[float] | None, k1: int | None, out: Path
) -> dict[str, Any]:
    """With several radii, only count. With one, also write ``clusters.csv`` and ``sheets``."""
    inferencer, paths = ReIDInferencer(*model), list_pictures(pictures)
    if radii and len(radii) > 1:
        return _counts(inferencer.cluster(paths, radii, k1))
    with new_results(out, "cluster", [pictures]) as stage:
        groupings = inferencer.cluster(paths, radii, k1)
        (labels,) = groupings.values()
        rows = zip((path.absolute() for path in paths), labels.tolist(), strict=True)
        write_csv(stage / "clusters.csv", ("path", "identity"), rows)
        (stage / "sheets").mkdir()
        for label in np.unique(labels):
            sheet = contact_sheet([paths[i] for i in np.flatnonzero(labels == label)])
            sheet.save(stage / "sheets" / ("outliers.jpg" if label < 0 else f"{label:05}.jpg"))
    return {**_counts(groupings), "table": out / "clusters.csv", "sheets": out / "sheets"}


def _counts(groupings: dict[float, np.ndarray]) -> dict[str, Any]:
    rows = [
        dict(
            eps=eps,
            clusters=int(labels.max()) + 1,
            outliers=int((labels < 0).sum()),
            largest=int((labels == 0).sum()),
        )
        for eps, labels in groupings.items()
    ]
    result: dict[str, Any] = {"pictures": len(next(iter(groupings.values()))), "radii": rows}
    if all(row["largest"] >= 0.9 * result["pictures"] for row in rows):
        result["warning"] = "Nearly all pictures are in one cluster. Lower --k1 or --eps."
    return result
