"""Training and testing over folds and episode seeds, for the papers' table."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from mmengine import Config
from mmseg.registry import DATASETS

from mmext.engine.comparison import replaced_weights
from mmext.engine.runner import MMExtRunner
from mmext.engine.settings import resolve
from mmext.engine.start import checked_start
from mmext.io.checkpoints import find_checkpoint, is_finished, trusting
from mmext.io.writing import locked

Scores = Mapping[int, Sequence[Mapping[str, float]]]


def run_folds(
    cfg: Config,
    work_dir: Path,
    folds: Sequence[int] | None,
    seeds: Sequence[int],
    checkpoint: str | None = None,
) -> Scores:
    """Return each fold's scores for each seed of the test episodes, from its last checkpoint.

    A fold trains in ``work_dir/foldN``, resumes there, or is only tested if it has finished or if
    the config has no training.

    Args:
        folds: Default: all that the data set has.
        checkpoint: Test this file instead of training. ``{fold}`` in it stands for the fold.
    """
    if (cfg.get("test_evaluator") or {}).get("type") != "FewShotMetric":
        raise ValueError(f"{cfg.filename} is no few-shot config.")

    def for_fold(fold: int, **overrides: object) -> Config:
        own = copy.deepcopy(cfg)
        own.merge_from_dict(dict(work_dir=str(work_dir / f"fold{fold}"), fold=fold, **overrides))
        resolve(own)
        return own

    def count_folds(fold: int) -> int:
        images = for_fold(fold).test_dataloader.dataset.images
        return DATASETS.build({**images, "split": "test", "_scope_": "mmseg"}).folds

    folds = folds or range(count_folds(0))
    shared = checkpoint or cfg.model.get("base_checkpoint")
    if len(folds) > 1 and shared and "{fold}" not in shared:
        raise ValueError(
            f"{shared} cannot serve several folds: put {{fold}} in it, or ask for one."
        )
    weights, to_train = {}, []
    for fold in folds:  # whatever is wrong shows before the first fold trains
        count_folds(fold)
        own = for_fold(fold, resume_from="auto")
        if checkpoint:
            weights[fold] = str(find_checkpoint(checkpoint.replace("{fold}", str(fold))))
        elif own.get("train_cfg"):
            weights[fold] = own.work_dir
            if _needs_training(own):
                to_train.append(own)

    def test(fold: int, seed: int) -> Mapping[str, float]:
        own = for_fold(fold, load_from=weights.get(fold), **{"test_dataloader.dataset.seed": seed})
        own.job = "test"
        return MMExtRunner.from_cfg(own).test()

    with ExitStack() as locks:
        for fold in folds:
            locks.enter_context(locked(work_dir / f"fold{fold}"))
        for own in to_train:
            MMExtRunner.from_cfg(own).train()
        return {fold: [test(fold, seed) for seed in seeds] for fold in folds}


def _needs_training(cfg: Config) -> bool:
    """Raises ValueError if the fold's folder holds another run, finished or not."""
    with trusting(cfg.get("trust_checkpoint", False)):
        start = checked_start(copy.deepcopy(cfg))
    if start.resumes and (replaced := replaced_weights(cfg, start.checkpoint)):
        raise ValueError(
            f"The run in {cfg.work_dir} started from other weights than {replaced[0]} now holds. "
            "Choose another --work-dir, or test that run with --checkpoint."
        )
    base = cfg.model.get("base_checkpoint")
    if base and not start.resumes and "://" not in base:
        find_checkpoint(base)
    return not (start.resumes and is_finished(start.checkpoint))


def folds_table(scores: Scores) -> str:
    """Format mIoU per fold and each score's mean as Markdown: mean ± deviation over the seeds."""
    names = [
        name
        for name in ("FB-IoU", "absent-marked", "present-empty")
        if all(f"fewshot/{name}" in rows[0] for rows in scores.values())
    ]
    miou, *others = (
        np.array([[row[f"fewshot/{name}"] for row in rows] for rows in scores.values()])
        for name in ("mIoU", *names)
    )
    titles = [*(f"Fold {fold}" for fold in scores), "Mean", *names]
    cells = [
        f"{values.mean():.2f}" + (f" ± {values.std(ddof=1):.2f}" if len(values) > 1 else "")
        for values in (*miou, *(each.mean(0) for each in (miou, *others)))
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in (titles, ["--:"] * len(titles), cells))
