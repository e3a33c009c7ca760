"""The files that ``mmext search`` and ``mmext cluster`` write."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmext.data.crops import Crop
from mmext.data.results import new_results, write_csv
from mmext_spcl.apis.inferencer import ReIDInferencer
from mmext_spcl.apis.inputs import cutting, list_crops
from mmext_spcl.apis.page import write_page
from mmext_spcl.core.pictures import contact_sheet

_INDEX = "gallery.safetensors"
_CORNERS = ("x1", "y1", "x2", "y2")


def write_rankings(
    inferencer: ReIDInferencer, queries: Path, gallery: Path, top: int, out: Path
) -> dict[str, Any]:
    with new_results(out, "search", [queries, gallery], _INDEX) as stage:
        asked, known = list_crops(queries), list_crops(gallery)
        reader = inferencer.reader(asked + known, skips=True)
        rankings = {
            _as_crop(query): [(_as_crop(match), score) for match, score in ranked]
            for query, ranked in inferencer.search(asked, known, top, out / _INDEX, reader).items()
        }
        header = ["query", "rank", "match", "similarity"]
        header += _box_header(asked, "query_") + _box_header(known, "match_")
        rows = (
            [Path(query.path), rank, Path(match.path), round(score, 4), *_box(query), *_box(match)]
            for query, ranked in rankings.items()
            for rank, (match, score) in enumerate(ranked, 1)
        )
        write_csv(stage / "results.csv", header, rows)
        write_page(stage / "results.html", rankings, cutting(reader, asked + known))
    return dict(
        queries=len(rankings),
        table=out / "results.csv",
        page=out / "results.html",
        unreadable=reader.unreadable(),
    )


def write_groups(
    inferencer: ReIDInferencer,
    pictures: Path,
    radii: Sequence[float] | None,
    k1: int | None,
    out: Path,
) -> dict[str, Any]:
    """With several radii, only count. With one, also write ``clusters.csv`` and ``sheets``."""
    crops = list_crops(pictures)
    reader = inferencer.reader(crops, skips=True)
    if radii and len(radii) > 1:
        groupings = inferencer.cluster(crops, radii, k1, reader=reader)
        return dict(_counts(groupings), unreadable=reader.unreadable())
    with new_results(out, "cluster", [pictures]) as stage:
        groupings = inferencer.cluster(crops, radii, k1, reader=reader)
        (labels,), crops = groupings.values(), reader.kept(crops)
        _write_clusters(stage / "clusters.csv", crops, labels.tolist())
        (stage / "sheets").mkdir()
        members, read = defaultdict(list), cutting(reader, crops)
        for crop, label in zip(crops, labels.tolist(), strict=True):
            members["outliers" if label < 0 else f"{label:05}"].append(crop)
        for name, group in members.items():
            contact_sheet(group, read).save(stage / "sheets" / f"{name}.jpg")
    files = dict(table=out / "clusters.csv", sheets=out / "sheets")
    return dict(_counts(groupings), **files, unreadable=reader.unreadable())


def _write_clusters(path: Path, crops: Sequence[Crop], labels: Sequence[int]) -> None:
    """Write a table that training reads. Tracklets are numbered from 0."""
    tracklets = {
        name: i for i, name in enumerate(sorted({c.tracklet for c in crops if c.tracklet}))
    }
    header = ["path", "identity", *_box_header(crops), *["tracklet"] * bool(tracklets)]
    rows = (
        [Path(crop.path).absolute(), label, *_box(crop), tracklets.get(crop.tracklet or "")]
        for crop, label in zip(crops, labels, strict=True)
    )
    write_csv(path, header, (row[: len(header)] for row in rows))


def _as_crop(key: Any) -> Crop:
    return key if isinstance(key, Crop) else Crop(str(key))


def _box(crop: Crop) -> tuple[int, ...]:
    return crop.box or ()


def _box_header(crops: Sequence[Crop], prefix: str = "") -> list[str]:
    return [prefix + corner for corner in _CORNERS] if any(crop.box for crop in crops) else []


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
        result["warning"] = "Nearly all images are in one cluster. Lower --k1 or --eps."
    return result
