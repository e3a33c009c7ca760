"""The SVF paper's claim on cluttered photos: frozen, fully tuned and SVF backbones on COCO.

The folder holds ``images`` and ``instances.json``: any part of COCO, with all 80 categories.
"""

import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from mmengine import Config
from mmseg.registry import DATASETS
from torch import Tensor

from mmext.data.annotations import read_annotations
from mmext.data.legends import Legend
from mmext.data.masked_images import MaskedImage, OutlinedImage, count_pixels
from mmext.engine.runner import MMExtRunner
from mmext.io.shipped import find_config
from mmext_svf.datasets.collection import Collection

SIZE = (126, 168)
LEARNING_RATES = dict(all=2e-6, S=1e-2)
_FEWEST_TEST_IMAGES = 6


@cache
def _read(root: str, min_pixels: int) -> tuple[Legend, list[MaskedImage], np.ndarray]:
    coco = read_annotations(Path(root, "instances.json"), images=Path(root, "images"))
    legend = Legend.of(sorted(coco.category_ids, key=coco.category_ids.__getitem__))
    labels = {name: label for label, name in enumerate(legend.names, 1)}
    images = sorted(coco.images, key=lambda image: image.path)
    items: list[MaskedImage] = [OutlinedImage.of(image, labels) for image in images]
    return legend, items, count_pixels(items, legend)


@DATASETS.register_module()
class CocoSample(Collection):
    """COCO-20i's classes, less those with too few images. The test images show a novel class."""

    min_pixels = 2048

    def __init__(self, data_root: str, split: str, fold: int, **_: Any) -> None:
        legend, self.items, self.pixels = _read(data_root, self.min_pixels)
        large = self.pixels.toarray() >= self.min_pixels
        of_fold = range(fold + 1, 81, 4)
        novel = [c for c in of_fold if large[:, c].sum() >= _FEWEST_TEST_IMAGES]
        trained = large[self.pixels[:, novel].sum(1) == 0]
        base = [c for c in range(1, 81) if c not in of_fold and trained[:, c].sum() > 1]
        super().__init__(legend, novel, base)


def _remembering(forward: Callable[[Tensor], Any]) -> Callable[[Tensor], Any]:
    """A test image serves many episodes, and is encoded once."""
    seen: dict[int, Any] = {}

    def remembered(image: Tensor) -> Any:
        key = hash(image.cpu().numpy().tobytes())
        if key not in seen:
            seen[key] = forward(image)
        return seen[key]

    return remembered


def episodes(
    root: Path, train: str, fold: int, seed: int, lr: float, epochs: int, out: Path
) -> Any:
    """Train and test one model, unless ``out`` has its result. Return the test episodes."""
    out /= f"{train}-lr{lr}-{epochs}e-fold{fold}-seed{seed}"
    if not (out / "test" / "episodes.json").is_file():
        cfg = Config.fromfile(find_config("svf_ridge_dinov2-s_1xb4-4e_own"))
        options = {
            "data_root": str(root),
            "work_dir": str(out),
            "fold": fold,
            "size": SIZE,
            "randomness.seed": seed,
            "model.backbone.tuning.train": train,
            "optim_wrapper.optimizer.lr": lr,
            "optim_wrapper.paramwise_cfg": None,
            "train_cfg.max_epochs": epochs,
            "train_dataloader.dataset.images.type": "CocoSample",
            "test_dataloader.dataset.images.type": "CocoSample",
            "test_dataloader.dataset.episodes": 400,
            "test_dataloader.batch_size": 1,
            "test_evaluator.output_dir": str(out / "test"),
        }
        cfg.merge_from_dict(options | dict.fromkeys(("val_dataloader", "val_evaluator", "val_cfg")))
        if train == "nothing":  # the ridge head has no weights, so this is also the untrained model
            cfg.update(dict.fromkeys(("train_dataloader", "train_cfg", "optim_wrapper")))
            cfg.update(param_scheduler=None)
            cfg.model.backbone = cfg.model.backbone.backbone
        with redirect_stdout(sys.stderr):
            runner = MMExtRunner.from_cfg(cfg)
            if train != "nothing":
                runner.train()
            runner.model.backbone.forward = _remembering(runner.model.backbone.forward)
            runner.test()
    return json.loads((out / "test" / "episodes.json").read_text())["episodes"]


def mean_iou(rows: list[dict[str, Any]], weights: np.ndarray) -> np.ndarray:
    """Return the mIoU for each row of (draws, episodes) ``weights``."""
    names = np.array([row["class"] for row in rows])
    counts = np.array([row["overlap"][1] for row in rows])
    sums = np.stack([weights[:, names == n] @ counts[names == n] for n in np.unique(names)])
    return 100 * (sums[..., 0] / sums[..., 1]).mean(0)


def query_weights(rows: list[dict[str, Any]], fold: int, draws: int = 1000) -> np.ndarray:
    """Return ones, and then a Bayesian bootstrap over the query images."""
    queries, of_row = np.unique([row["query"] for row in rows], return_inverse=True)
    drawn = np.random.default_rng(fold).exponential(size=(draws, len(queries)))
    return np.vstack([np.ones(len(rows)), drawn[:, of_row]])


def main(
    data_root: Path,
    fold: Annotated[list[int] | None, typer.Option(help="Default: 1 and 2.")] = None,
    seed: Annotated[list[int] | None, typer.Option(help="Default: 0 and 1.")] = None,
    train: Annotated[list[str] | None, typer.Option(help="Default: all and S.")] = None,
    lr: Annotated[float | None, typer.Option(help=f"Default: {LEARNING_RATES}.")] = None,
    epochs: int = 1,
    work_dir: Path = Path("work_dirs/svf_coco"),
) -> None:
    """Print each seed's novel-class mIoU, and the gain over the frozen model with its interval."""
    folds, seeds = fold or [1, 2], seed or [0, 1]
    frozen = {i: episodes(data_root, "nothing", i, 0, 0, 0, work_dir) for i in folds}
    weights = {i: query_weights(frozen[i], i) for i in folds}
    start = np.array([[mean_iou(frozen[i], weights[i])] for i in folds])
    print(f"| Trains | {' | '.join(f'Fold {i}' for i in folds)} | Mean | Gain (95% interval) |")
    print(f"|---|---|---|{'---|' * len(folds)}")
    _print_row("nothing", start, start)
    for name in train or LEARNING_RATES:
        rate = lr or LEARNING_RATES[name]
        scores = [
            [
                mean_iou(episodes(data_root, name, i, s, rate, epochs, work_dir), weights[i])
                for s in seeds
            ]
            for i in folds
        ]
        _print_row(f"{name} at {rate}", np.array(scores), start)


def _print_row(name: str, scores: np.ndarray, start: np.ndarray) -> None:
    """Both are (folds, seeds, draws)."""
    cells = [", ".join(f"{value:.1f}" for value in fold[:, 0]) for fold in scores]
    gains = (scores - start).mean((0, 1))
    low, high = np.percentile(gains[1:], [2.5, 97.5])
    gain = f"{gains[0]:+.1f} ({low:+.1f} to {high:+.1f})"
    print(f"| {name} | {' | '.join(cells)} | {scores[..., 0].mean():.1f} | {gain} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
