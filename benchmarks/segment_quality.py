"""Masks, edges, presence and time of ``mmext segment`` on episodes, beside the ridge head's."""

import time
from collections import defaultdict
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import cv2
import numpy as np
import typer

from benchmarks.segment_episodes import NEGATIVES, Episode, Episodes
from benchmarks.segment_models import matcher, ridge
from mmext.data.masks import IGNORE
from mmext_svf.core.drawing import THRESHOLD
from mmext_svf.core.supports import Support

RUNS: dict[str, tuple[dict[str, Any] | None, int, int]] = {  # options, shots and negatives
    "ridge": (None, 1, 0),
    "ridge-5": (None, 5, 0),
    "default": ({}, 1, 0),
    "default-5": ({}, 5, 0),
    "ungated": ({}, 1, 0),
    "ungated-5": ({}, 5, 0),
    "negatives": ({}, 1, NEGATIVES),
    "box": ({}, 1, 0),
    "fast": (dict(size=266), 1, 0),
    "refine": (dict(refine=True), 1, 0),
}
COLUMNS = ("mIoU", "Boundary IoU", "Absent, given a mask", "Present, left empty", "Brier", "CPU s")
_BAND = 0.02  # of the image's diagonal, as in Boundary IoU (Cheng et al., 2021)
_TIMED = 7


def boundary(mask: np.ndarray) -> np.ndarray:
    side = 2 * max(round(_BAND * np.hypot(*mask.shape)), 1) + 1
    inner = cv2.erode(mask.view(np.uint8), np.ones((side, side), np.uint8), borderValue=(0,))
    return mask & (inner == 0)


def overlaps(found: np.ndarray, truth: np.ndarray, edges: bool = True) -> list[int]:
    """Count the intersection and the union of two masks, and then those of their boundaries."""
    pairs = [(found, truth == 1)]
    if edges:
        pairs.append((boundary(found), boundary(truth == 1)))
    counted = (part & (truth != IGNORE) for a, b in pairs for part in (a & b, a | b))
    return list(map(np.count_nonzero, counted))


def learn(predictor: Any, data: Episodes, episode: Episode, run: str) -> Any:
    _, shots, negatives = RUNS[run]
    shown = episode.supports[:shots] + episode.negatives[:negatives]
    pairs = [(data.image(index), data.mask(index, episode.label)) for index in shown]
    if run != "box":
        return predictor.encode(pairs)
    ((image, mask),) = pairs
    boxes = np.zeros_like(mask)
    _, _, stats, _ = cv2.connectedComponentsWithStats((mask == 1).astype(np.uint8))
    for left, top, width, height, _ in stats[1:]:
        boxes[top : top + height, left : left + width] = 1
    return predictor.learn([Support(image.view, boxes.view, "boxes", boxed=True)], 1)[0]


def measure(predictor: Any, data: Episodes, run: str) -> list[float]:
    """Return the first five ``COLUMNS``. A mask that the gate empties counts against the IoUs."""
    counts, marked, empty, errors = defaultdict(list), [], [], []
    threshold = 0 if run.startswith("ungated") else THRESHOLD
    for episode in data.episodes:
        classes = [learn(predictor, data, episode, run)]
        result = predictor.segment(data.image(episode.query), classes, threshold)
        truth = data.mask(episode.query, episode.label)
        counts[episode.label].append(overlaps(result.labels > 0, truth))
        empty.append(not result.labels.any())
        errors.append(1 - result.presence[0])
        if episode.absent is not None:
            result = predictor.segment(data.image(episode.absent), classes, threshold)
            marked.append(result.labels.any())
            errors.append(result.presence[0])
    sums = np.array([np.sum(rows, 0) for rows in counts.values()])
    shares = [*(sums[:, ::2] / sums[:, 1::2]).mean(0), np.mean(marked or np.nan), np.mean(empty)]
    return [*(float(100 * share) for share in shares), float(np.mean(np.square(errors)))]


def seconds(predictor: Any, data: Episodes, run: str) -> float:
    """Return the median CPU time from a decoded query to its label map, with nothing kept."""
    classes, times = [learn(predictor, data, data.episodes[0], run)], []
    for episode in data.episodes[:_TIMED]:
        image, start = data.image(episode.query), time.process_time()
        predictor.segment(image, classes)
        times.append(time.process_time() - start)
    return median(times)


def main(
    data_root: Path,
    run: Annotated[list[str] | None, typer.Option(help=f"Default: {', '.join(RUNS)}.")] = None,
    half: Annotated[str, typer.Option(help="Of the classes: tune, report or all.")] = "report",
    images: Annotated[int | None, typer.Option(help="Use only so many.")] = None,
    backbone: str | None = None,
    timed: bool = True,
    cache: Path = Path("work_dirs/segment_cache"),
) -> None:
    """DATA_ROOT is a labelled folder. For one core's time, set OMP_NUM_THREADS=1."""
    data = Episodes(data_root, half, images)
    print(f"{len(data.classes)} classes, {len(data.episodes)} episodes, {len(data.used)} images")
    print(f"| Run | {' | '.join(COLUMNS)} |\n|---|{'--:|' * len(COLUMNS)}")
    for name in run or RUNS:
        options = RUNS[name][0]

        def build(folder: Path | None, options: dict[str, Any] | None = options) -> Any:
            return (
                ridge(folder) if options is None else matcher(folder, backbone=backbone, **options)
            )

        *shares, brier = measure(build(cache), data, name)
        is_timed = timed and name in ("ridge", "default", "fast", "refine")
        cells = [f"{share:.1f}" for share in shares] + [f"{brier:.3f}"]
        cells.append(f"{seconds(build(None), data, name):.2f}" if is_timed else "")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
