"""The files that ``mmext search``, ``cluster`` and ``embed`` write for re-identification."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mmext.cores import in_order
from mmext.data.crops import Crop, concurrent_tracklets, read_crops, write_videos
from mmext.data.reader import Reader
from mmext.data.results import FORMAT_VERSION, new_results, relative_path, write_csv
from mmext_spcl.apis.inferencer import ReIDInferencer
from mmext_spcl.apis.inputs import cutting
from mmext_spcl.apis.page import write_cluster_page, write_search_page
from mmext_spcl.apis.tracklets import Units
from mmext_spcl.core.drawing import contact_sheet

Rankings = Mapping[Crop, Sequence[tuple[Crop, float]]]
Columns = dict[str, list[Any]]

_INDEX = "gallery.safetensors"
_CORNERS = ("x1", "y1", "x2", "y2")


def write_rankings(
    inferencer: ReIDInferencer,
    queries: Path,
    gallery: Path,
    top: int,
    out: Path,
    layout: str | None = None,
    min_similarity: float = -1.0,
    tracklets: bool = False,
) -> dict[str, Any]:
    """Write ``results.csv``, ``results.html`` and, for tracklets with boxes, ``mot``."""
    with new_results(out, "search", [queries, gallery], _INDEX) as stage:
        asked, known = read_crops(queries, layout), read_crops(gallery, layout)
        reader = inferencer.reader(asked + known, skips=True)
        options: dict[str, Any] = dict(min_similarity=min_similarity, tracklets=tracklets)
        found = inferencer.search(asked, known, top, out / _INDEX, reader, **options)
        as_query, as_match = _by_key(asked), _by_key(known)
        rankings = {
            as_query(query): [(as_match(match), score) for match, score in ranked]
            for query, ranked in found.items()
        }
        # Folders that the two sides do not share, such as days, are hardly identities.
        marked = bool({crop.label for crop in asked} & {crop.label for crop in known} - {None})
        columns = _ranking_columns(rankings, out, marked, tracklets)
        write_csv(stage / "results.csv", list(columns), zip(*columns.values(), strict=True))
        write_search_page(stage / "results.html", rankings, cutting(reader, asked + known), marked)
        has_videos = tracklets and write_videos(stage / "mot", _found_tracks(rankings, known))
    files = dict(table=out / "results.csv", page=out / "results.html")
    files |= dict(mot=out / "mot") if has_videos else {}
    return dict(queries=len(rankings), **files, unreadable=reader.unreadable())


def write_groups(
    inferencer: ReIDInferencer,
    images: Path,
    radii: Sequence[float] | None,
    k1: int | None,
    out: Path,
    layout: str | None = None,
    tracklets: bool | None = None,
) -> dict[str, Any]:
    """Given several eps, only count. Given one, also write a table, a page, sheets and ``mot``."""
    listed = read_crops(images, layout)
    reader = inferencer.reader(listed, skips=True)
    if radii and len(radii) > 1:
        groupings = inferencer.cluster(listed, radii, k1, reader=reader, tracklets=tracklets)
        return dict(_counts(groupings), unreadable=reader.unreadable())
    with new_results(out, "cluster", [images]) as stage:
        groupings = inferencer.cluster(listed, radii, k1, reader=reader, tracklets=tracklets)
        (labels,), units = groupings.values(), Units(listed, tracklets is not False)
        identities = dict(zip(reader.kept(listed), labels.tolist(), strict=True))
        columns = _cluster_columns(identities, out)
        write_csv(stage / "clusters.csv", list(columns), zip(*columns.values(), strict=True))
        _draw_clusters(stage, out, identities, units.sampled(), reader)
        linked = {c.tracklet: i + 1 for c, i in identities.items() if c.tracklet and i >= 0}
        ids = {crop: linked[crop.tracklet] for crop in listed if crop.tracklet in linked}
        has_videos = units.are_tracklets and write_videos(stage / "mot", ids)
    files = dict(table=out / "clusters.csv", page=out / "index.html", sheets=out / "sheets")
    files |= dict(mot=out / "mot") if has_videos else {}
    return dict(_counts(groupings), **files, unreadable=reader.unreadable())


def write_features(inferencer: ReIDInferencer, images: Path, out: Path) -> dict[str, Any]:
    """Write ``features.npz``, which for frames has the ``boxes`` beside the ``paths``."""
    listed = read_crops(images)
    with new_results(out, "embed", [images]) as stage:
        reader = inferencer.reader(listed, skips=True)
        features, crops = inferencer.whitened_features(listed, reader), reader.kept(listed)
        arrays: dict[str, Any] = dict(paths=[c.path for c in crops], features=features.numpy())
        arrays |= dict(boxes=[crop.box for crop in crops]) if crops[0].box else {}
        np.savez(stage / "features.npz", version=FORMAT_VERSION, **arrays)
    result = dict(pictures=len(crops), width=features.shape[1], features=out / "features.npz")
    return dict(result, unreadable=reader.unreadable())


def _by_key(crops: Sequence[Crop]) -> Callable[[Any], Crop]:
    """Return what finds the crop that a key of the inferencer's results stands for."""
    files = {Path(crop.path): crop for crop in crops if not crop.box}
    return lambda key: files.get(key, key)


def _ranking_columns(rankings: Rankings, out: Path, marked: bool, tracklets: bool) -> Columns:
    rows: list[tuple[Any, ...]] = [
        (number, query, rank, match, score)
        for number, (query, ranked) in enumerate(rankings.items(), 1)
        for rank, (match, score) in enumerate(ranked, 1)
    ]
    numbers, queries, ranks, matches, scores = ([row[i] for row in rows] for i in range(5))
    columns: Columns = dict(query=_paths(queries, out), rank=ranks, match=_paths(matches, out))
    columns["similarity"] = [round(score, 4) for score in scores]
    columns |= _boxes(queries, "query_") | _boxes(matches, "match_")
    if tracklets:
        columns["query_id"] = numbers
        columns["query_tracklet"] = [crop.tracklet for crop in queries]
        columns["match_tracklet"] = [crop.tracklet for crop in matches]
    if marked:
        columns["correct"] = [
            None if None in (query.label, match.label) else int(query.label == match.label)
            for query, match in zip(queries, matches, strict=True)
        ]
    return columns


def _found_tracks(rankings: Rankings, gallery: Sequence[Crop]) -> dict[Crop, int]:
    """Give each matched tracklet its nearest query's number, but never to two at one time."""
    matches = [
        (-score, number, match.tracklet)
        for number, ranked in enumerate(rankings.values(), 1)
        for match, score in ranked
        if match.tracklet
    ]
    together = concurrent_tracklets(gallery)
    numbers: dict[str | None, int] = {}
    taken: dict[int, list[str]] = defaultdict(list)
    for _, number, tracklet in sorted(matches):
        pairs = {(min(tracklet, other), max(tracklet, other)) for other in taken[number]}
        if tracklet not in numbers and together.isdisjoint(pairs):
            numbers[tracklet] = number
            taken[number].append(tracklet)
    return {crop: numbers[crop.tracklet] for crop in gallery if crop.tracklet in numbers}


def _cluster_columns(identities: Mapping[Crop, int], out: Path) -> Columns:
    """Return a table that training reads."""
    crops = list(identities)
    columns: Columns = dict(path=_paths(crops, out), identity=list(identities.values()))
    columns |= _boxes(crops)
    if any(crop.tracklet for crop in crops):
        columns["tracklet"] = [crop.tracklet for crop in crops]
    if all(crop.camera is not None for crop in crops):
        columns["camera"] = [crop.camera for crop in crops]
    if any(crop.frame is not None for crop in crops):
        columns["video"] = [crop.video for crop in crops]
        columns["frame"] = [crop.frame for crop in crops]
    return columns


def _draw_clusters(
    stage: Path, out: Path, identities: Mapping[Crop, int], tried: Sequence[Crop], reader: Reader
) -> None:
    """Draw only the crops that were ``tried``: another frame of a tracklet may be damaged."""
    groups = defaultdict(list)
    for crop, label in sorted(identities.items(), key=lambda pair: (pair[1] < 0, pair[1])):
        groups["outliers" if label < 0 else f"{label:05}"].append(crop)
    known, read = set(tried), cutting(reader, tried)

    def readable(crops: Sequence[Crop]) -> list[Crop]:
        return sorted(known.intersection(crops), key=lambda c: (c.tracklet or "", c.place))

    def save_sheet(name: str) -> None:
        contact_sheet(readable(groups[name]), read).save(stage / "sheets" / f"{name}.jpg")

    def name_of(crop: Crop) -> str:
        return str(crop._replace(path=str(relative_path(crop.path, out))))

    (stage / "sheets").mkdir()
    list(in_order(save_sheet, groups))
    write_cluster_page(stage / "index.html", groups, read, readable, name_of)


def _paths(crops: Sequence[Crop], out: Path) -> list[Path]:
    """Work out each folder's path once: for every crop, it would outlast a small model."""
    parts = [os.path.split(crop.path) for crop in crops]
    folders = {
        folder: relative_path(Path(folder, name), out).parent
        for folder, name in dict(parts).items()
    }
    return [folders[folder] / name for folder, name in parts]


def _boxes(crops: Sequence[Crop], prefix: str = "") -> Columns:
    if not any(crop.box for crop in crops):
        return {}
    return {prefix + name: [c.box and c.box[i] for c in crops] for i, name in enumerate(_CORNERS)}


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
