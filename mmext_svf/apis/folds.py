"""Training and testing over folds and episode seeds, for the papers' table."""

import copy
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from mmengine import Config

from mmext.checkpoints import latest_checkpoint, read_checkpoint
from mmext.engine import MMExtRunner

Scores = Mapping[int, Sequence[Mapping[str, float]]]


def run_folds(
    cfg: Config,
    work_dir: Path,
    folds: Sequence[int],
    seeds: Sequence[int],
    checkpoint: str | None = None,
) -> Scores:
    """Return each fold's scores for each seed of the test episodes, from its last checkpoint.

    A fold trains in ``work_dir/foldN``, resumes there, or is only tested if it has finished.

    Args:
        checkpoint: Test this file instead of training. ``{fold}`` in it stands for the fold.
    """
    if cfg.get("novel_classes") and len(folds) > 1:
        raise ValueError("novel_classes is set, so all folds would be the same: ask for one.")
    if cfg.test_evaluator.get("type") != "FewShotMetric":
        raise ValueError(f"{cfg.filename} is no few-shot config.")

    def runner(fold: int, purpose: str, **overrides: object) -> MMExtRunner:
        own = copy.deepcopy(cfg)
        name = f"{purpose}_{uuid.uuid4().hex}"  # runners of one name would share their state
        own.merge_from_dict(
            dict(
                fold=fold, work_dir=str(work_dir / f"fold{fold}"), experiment_name=name, **overrides
            )
        )
        return MMExtRunner.from_cfg(own)

    scores = {}
    for fold in folds:
        folder = str(work_dir / f"fold{fold}")
        latest = latest_checkpoint(folder)
        finished = latest and read_checkpoint(folder)["meta"]["epoch"] >= cfg.train_cfg.max_epochs
        if checkpoint is None and not finished:
            runner(fold, "train", resume_from="auto").train()
        weights = folder if checkpoint is None else checkpoint.replace("{fold}", str(fold))
        scores[fold] = [
            runner(
                fold, f"seed{seed}", load_from=weights, **{"test_dataloader.dataset.seed": seed}
            ).test()
            for seed in seeds
        ]
    return scores


def folds_table(scores: Scores) -> str:
    """Format mIoU per fold, its mean and FB-IoU as Markdown: mean ± deviation over the seeds."""
    miou, fb = (
        np.array([[row[f"fewshot/{name}"] for row in rows] for rows in scores.values()])
        for name in ("mIoU", "FB-IoU")
    )
    titles = [*(f"Fold {fold}" for fold in scores), "Mean", "FB-IoU"]
    cells = [
        f"{values.mean():.2f}" + (f" ± {values.std(ddof=1):.2f}" if len(values) > 1 else "")
        for values in (*miou, miou.mean(0), fb.mean(0))
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in (titles, ["--:"] * len(titles), cells))
