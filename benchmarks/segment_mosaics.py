"""IoU on 4000 x 3000 mosaics of a labelled folder's images, whole and in tiles."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from benchmarks.segment_episodes import MIN_PIXELS, Episodes
from benchmarks.segment_models import matcher, ridge
from benchmarks.segment_quality import overlaps
from mmext.data.masks import IGNORE
from mmext_svf.core.drawing import draw
from mmext_svf.core.supports import Support

HEIGHT, WIDTH, ACROSS = 3000, 4000, 6


def mosaic(data: Episodes, members: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return images side by side on grey, at their own scale and cropped to fit, and the labels."""
    image, labels = np.full((HEIGHT, WIDTH, 3), 128, np.uint8), np.zeros((HEIGHT, WIDTH), np.uint8)
    height, width = HEIGHT // ACROSS, WIDTH // ACROSS
    for place, index in enumerate(members):
        top, left = height * (place // ACROSS), width * (place % ACROSS)
        for whole, part in ((image, data.image(index)), (labels, data.labels(index))):
            part = part[:height, :width]
            whole[top : top + part.shape[0], left : left + part.shape[1]] = part
    return image, labels


def rare(data: Episodes, mosaics: int) -> Iterator[tuple[list[int], dict[int, int]]]:
    """Yield random images, and for each class a support that is none of them."""
    order = np.random.default_rng(0).permutation(data.used).tolist()
    for start in range(0, mosaics * ACROSS**2, ACROSS**2):
        members = order[start : start + ACROSS**2]
        yield (
            members,
            {e.label: e.supports[0] for e in data.episodes if e.supports[0] not in members},
        )


def crowded(data: Episodes, mosaics: int) -> Iterator[tuple[list[int], dict[int, int]]]:
    """Yield the same for the commonest classes in turn, with the class in every image."""
    large = data.pixels >= MIN_PIXELS
    for label in sorted(data.classes, key=lambda label: -large[:, label].sum())[:mosaics]:
        support, *others = np.random.default_rng(label).permutation(np.flatnonzero(large[:, label]))
        yield np.resize(others, ACROSS**2).tolist(), {label: int(support)}


def main(
    data_root: Path,
    mosaics: int = 1,
    crowds: Annotated[bool, typer.Option(help="Fill each mosaic with one class.")] = False,
    half: str = "report",
    cache: Path = Path("work_dirs/segment_cache"),
) -> None:
    """Each class in a mosaic is sought alone, with one support from outside the mosaic."""
    data, old, new = Episodes(data_root, half), ridge(cache), matcher(cache)
    counts: dict[str, Any] = defaultdict(lambda: defaultdict(list))
    for members, supports in (crowded if crowds else rare)(data, mosaics):
        image, labels = mosaic(data, members)
        for label, index in supports.items():
            truth = np.where(labels == IGNORE, IGNORE, labels == label).astype(np.uint8)
            if np.count_nonzero(truth == 1) < MIN_PIXELS:
                continue
            example = data.image(index), data.mask(index, label)
            classes = new.learn([Support.of(*example)], 1)
            found = {
                "ridge": old(image, [old.encode([example])]),
                "whole": draw(image, *new.survey([image], classes, 0)).labels,
                "tiled": new(image, classes),
            }
            for name, mask in found.items():
                counts[name][label].append(overlaps(mask > 0, truth, edges=False))
    print("| Run | Classes | mIoU |\n|---|--:|--:|")
    for name, classes in counts.items():
        sums = np.array([np.sum(rows, 0) for rows in classes.values()])
        print(f"| {name} | {len(sums)} | {100 * (sums[:, 0] / sums[:, 1]).mean():.1f} |")


if __name__ == "__main__":
    typer.run(main)
