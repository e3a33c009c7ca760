"""Fitting a model to a labelled folder: what ``mmext fit`` calls."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mmext.data.digests import file_digests
from mmext.data.labelled import Labelled, read_labelled
from mmext.data.masked_images import MaskedImage
from mmext.data.masks import IGNORE
from mmext.data.reader import Reader, measured
from mmext.data.rendering import OPTIONS, RunRendering
from mmext.inference.devices import DeviceNames, named_devices
from mmext.io.checkpoints import StrPath, write_export
from mmext.messages import name_some
from mmext_svf.core.canvas import EpisodeNormaliser
from mmext_svf.core.fitting.fit import Outcome, Trial, fit_model
from mmext_svf.core.fitting.folds import FOLDS
from mmext_svf.core.fitting.network import LayeredViT
from mmext_svf.core.fitting.validation import class_iou, mean_iou
from mmext_svf.core.matcher import LEAST_SIZE, SIZE
from mmext_svf.core.supports import Support

BACKBONE = "vit_small_patch14_reg4_dinov2.lvd142m"
STEPS = 48

_READING = ("crowds", "foreground", "format", "skip_invalid")


@dataclass(frozen=True)
class FitReport:
    """What ``fit`` found. Scores are in percent, on images that were held out, before tuning.

    Attributes:
        groups: The images' paths. Near-duplicates are in one group, and were held out together.
        are_alike: Most images look so alike that they had to test each other.
        shown: For each class, the images that show it.
        negatives: The images that show no class.
        miou: The mean of ``iou``. None if no class could be scored.
        iou: For each class that at least two groups show.
        image_iou: For each image with one of those classes, marked or true: their pooled IoU.
        tuning: None if it was not tried. The model is tuned if it ``helps``.
        tile: The side in pixels of the tiles that were learnt from; None for whole images.
    """

    path: Path
    groups: list[list[str]]
    are_alike: bool
    shown: dict[str, int]
    negatives: int
    miou: float | None
    iou: dict[str, float]
    image_iou: dict[str, float]
    tuning: Trial | None
    tile: int | None

    def notes(self) -> list[str]:
        """Say what the scores leave out."""
        notes, images = [], sum(map(len, self.groups))
        unseen = [name for name, count in self.shown.items() if not count]
        unscored = [name for name in self.shown if name not in (*self.iou, *unseen)]
        if images == 1:
            notes.append("One image allows no score, since none is left to test on. Label another.")
        elif len(self.groups) == 1:
            notes.append(f"All {images} images are near-duplicates, so none can test the others.")
        elif unscored:
            notes.append(
                f"{name_some(unscored)}: learnt but not scored. A score needs two images of a "
                "class that are not near-duplicates."
            )
        if unseen:
            notes.append(
                f"{name_some(unseen)}: never predicted. No image shows enough of it to learn."
            )
        if self.miou is not None and len(self.groups) < FOLDS:
            notes.append(
                f"With under {FOLDS} distinct images, the score is rough and nothing tunes."
            )
        if self.miou is not None and self.are_alike:
            notes.append(
                "Most images look alike, and were tested against each other. If they are frames of "
                "one scene, the score is too high for any other."
            )
        if 2 * self.negatives > images:
            notes.append(
                f"{self.negatives} images have no object, and were learnt as background. If they "
                "are only not labelled yet, remove them and fit again."
            )
        return notes


def fit(
    images: StrPath | Labelled,
    out: StrPath,
    *,
    classes: Sequence[str] | None = None,
    size: int = SIZE,
    tile: int | None = None,
    backbone: str = BACKBONE,
    pretrained: StrPath | None = None,
    steps: int = STEPS,
    seed: int = 0,
    device: DeviceNames = None,
    **options: Any,
) -> FitReport:
    """Write a model that segments the classes of a labelled folder with no supports.

    Args:
        images: A folder in any layout of ``read_labelled``. Its test split is left out.
        out: A new ``.safetensors`` file, for ``FewShotInferencer``.
        classes: Names for the mask values from 1. If the files name the classes, it picks some.
        size: An image is seen with the area of a square of this side.
        tile: The side in pixels of the tiles of large images; 0 is for none. Default: tiles if the
            objects are too small without.
        backbone: A plain ViT of timm or open_clip.
        pretrained: A file of its weights, in place of the download.
        steps: Of the trial of tuning singular values; 0 is for none. If it helps, as many follow.
        device: Default: a GPU if there is one.
        **options: For reading labels, such as ``format``, and images, such as ``value_range``.
    """
    path = Path(out).expanduser()
    _check(path, size, tile, steps, options)
    place, *more = named_devices(device)
    if more:
        raise ValueError(f"A fit runs on one device; got {device}.")
    if not isinstance(images, Labelled):
        reading = {key: options[key] for key in _READING if key in options}
        images = read_labelled(Path(images).expanduser(), classes=classes, **reading)
    elif classes or options.keys() & _READING:
        raise ValueError(
            "These images are read already: give classes and options to read_labelled."
        )
    rendering = RunRendering.of(options)
    reader = Reader(measured(rendering.given, [item.path for item in images.images]))
    rendering.trained = reader.rendering.value_range
    paths, supports = _supports(images, reader)

    network = LayeredViT(backbone, pretrained or True)
    network.init_weights()
    network.to(place).requires_grad_(False).eval()
    normalise = EpisodeNormaliser().to(place).normalise
    outcome = fit_model(network, normalise, supports, len(images.names), size, tile, steps, seed)
    meta = dict(
        rendering.meta(),
        inference=repr(dict(model=outcome.model.config())),
        dataset_meta=dict(classes=["background", *images.names]),
    )
    write_export(path, outcome.model.cpu().state_dict(), meta, new=True)
    return _report(path, paths, images.names, outcome)


def _check(path: Path, size: int, tile: int | None, steps: int, options: dict[str, Any]) -> None:
    if path.suffix != ".safetensors":
        raise ValueError(f"The model's name must end in .safetensors; got {path}.")
    if path.exists():
        raise FileExistsError(f"{path} exists. Delete it, or choose another --out.")
    if unknown := sorted(options.keys() - {*_READING, *OPTIONS}):
        raise ValueError(
            f"There is no option {unknown[0]}. They are {', '.join(_READING + OPTIONS)}."
        )
    if min(size, tile or size) < LEAST_SIZE:
        raise ValueError(f"size and tile are at least {LEAST_SIZE} pixels; got {size} and {tile}.")
    if steps < 0:
        raise ValueError(f"steps cannot be negative; got {steps}.")
    path.parent.mkdir(parents=True, exist_ok=True)


def _supports(folder: Labelled, reader: Reader) -> tuple[list[str], list[Support]]:
    """Return each image's path and support. One in several classes' folders has all its masks."""
    same = defaultdict(list)
    digests = file_digests([item.path for item in folder.images])
    for item, digest in zip(folder.images, digests, strict=True):
        same[digest if item.label else item].append(item)

    def labels(items: list[MaskedImage]) -> np.ndarray:
        joined = folder.labels(items[0])
        for own in map(folder.labels, items[1:]):
            joined = np.where((own != 0) & np.isin(joined, (0, IGNORE)), own, joined)
        return joined

    return [items[0].path for items in same.values()], [
        Support(partial(reader.read, items[0].path), partial(labels, items), items[0].mask)
        for items in same.values()
    ]


def _report(path: Path, paths: list[str], names: Sequence[str], outcome: Outcome) -> FitReport:
    def scored(keys: Sequence[str], counts: np.ndarray) -> dict[str, float]:
        return {
            k: float(v) for k, v in zip(keys, class_iou(counts), strict=True) if not np.isnan(v)
        }

    overlaps, scale = outcome.overlaps, outcome.model.scale
    members = (np.flatnonzero(outcome.groups == group) for group in np.unique(outcome.groups))
    return FitReport(
        path,
        groups=[[paths[i] for i in group] for group in members],
        are_alike=outcome.are_alike,
        shown=dict(zip(names, outcome.shows.sum(0).tolist(), strict=True)),
        negatives=int((~outcome.shows.any(1)).sum()),
        miou=None if overlaps is None else float(mean_iou(overlaps.sum(0))),
        iou={} if overlaps is None else scored(names, overlaps.sum(0)),
        image_iou={} if overlaps is None else scored(paths, overlaps.sum(1)),
        tuning=outcome.trial,
        tile=round(scale.side) if scale.share is None else None,
    )
