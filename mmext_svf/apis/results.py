"""The files that ``mmext segment`` writes."""

import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mmext.data.annotations.writing import CocoFile, Region, find_regions, labelme_file
from mmext.data.results import new_results, output_names, relative_path, write_csv
from mmext.inference import list_pictures
from mmext_svf.apis.inferencer import FewShotInferencer
from mmext_svf.apis.supports import SupportSet
from mmext_svf.core.drawing import THRESHOLD, Segmentation
from mmext_svf.core.overlays import PALETTE, with_legend

_COLUMNS = ("image", "class", "presence", "pixels")


@dataclass(frozen=True)
class _Summary:
    """What the files about all images need of one. The lists have an entry for each class."""

    shape: tuple[int, ...]
    regions: list[Region]
    presence: list[float]
    pixels: list[int]


def write_results(
    inferencer: FewShotInferencer,
    queries: Path,
    supports: SupportSet,
    out: Path,
    threshold: float = THRESHOLD,
    tile: int | None = None,
) -> dict[str, Any]:
    """Write ``masks``, ``overlays``, ``labelme``, ``coco.json``, ``presence.csv`` and the names."""
    paths, classes = list_pictures(queries), inferencer.class_names(supports)
    names = output_names(paths, queries)
    reader = inferencer.reader([*paths, *supports.images], skips=True)
    coco, rows, found = CocoFile(classes), [], np.zeros(len(classes), int)
    with new_results(out, "segment", [queries, *supports.files]) as stage:

        def write(position: int, image: np.ndarray, result: Segmentation) -> _Summary:
            summary = _write_images(stage, names[position], image, result, classes)
            file = Path("labelme", f"{names[position]}.json")
            source = relative_path(paths[position], (out / file).parent).as_posix()
            _write_json(stage / file, labelme_file(summary.regions, classes, source, summary.shape))
            return summary

        results = inferencer.each_result(paths, supports, reader, threshold, tile, write)
        with closing(results):
            for position, summary in results:
                path = relative_path(paths[position], out)
                coco.add(path.as_posix(), summary.shape, summary.regions, summary.presence)
                each = zip(classes, summary.presence, summary.pixels, strict=True)
                rows += [(path, *row) for row in each]
                found += np.array(summary.pixels) > 0
        count = len(reader.kept(paths))
        (stage / "classes.txt").write_text("".join(f"{name}\n" for name in classes), "utf-8")
        write_csv(stage / "presence.csv", _COLUMNS, rows)
        _write_json(stage / "coco.json", coco.content)
    return dict(
        pictures=count,
        classes=[
            dict(value=i + 1, name=name, pictures=int(found[i])) for i, name in enumerate(classes)
        ],
        masks=out / "masks",
        overlays=out / "overlays",
        presence=out / "presence.csv",
        coco=out / "coco.json",
        labelme=out / "labelme",
        unreadable=reader.unreadable(),
    )


def _write_images(
    folder: Path, name: str, image: np.ndarray, result: Segmentation, classes: Sequence[str]
) -> _Summary:
    mask = Image.fromarray(result.labels)
    pixels = mask.histogram()[1 : len(classes) + 1]
    mask.putpalette(PALETTE.ravel().tolist())
    mask.save(_made_room(folder / "masks" / f"{name}.png"))
    presence = [round(float(value), 4) for value in result.presence]
    drawn = [
        (i + 1, f"{i + 1}: {classes[i]} {presence[i]:.2f}") for i in np.flatnonzero(pixels).tolist()
    ]
    best = int(np.argmax(presence))
    entries = drawn or [(0, f"nothing found ({classes[best]} {presence[best]:.2f})")]
    with_legend(image, result.labels, entries).save(_made_room(folder / "overlays" / f"{name}.jpg"))
    return _Summary(result.labels.shape, find_regions(result.labels), presence, pixels)


def _write_json(path: Path, content: Any) -> None:
    _made_room(path).write_text(json.dumps(content))


def _made_room(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
