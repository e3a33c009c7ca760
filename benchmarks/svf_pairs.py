"""Novel-class mIoU of a frozen, a fully tuned and an SVF backbone, on wide two-object pictures."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from statistics import mean

import typer
from mmengine import Config

from mmext.shipped import CONFIGS
from mmext_svf.apis import run_folds

CONFIG = CONFIGS / "svf/own/svf_baseline_r50-in1k_1xb4-4e_own.py"


def score(data_root: Path, train: str, fold: int, wrong: bool, work_dir: Path) -> float:
    cfg = Config.fromfile(CONFIG)
    cfg.merge_from_dict(
        {
            "data_root": str(data_root),
            "size": (113, 289),
            "train_cfg.max_epochs": 3,
            "model.backbone.tuning.train": train,
            "test_dataloader.dataset.wrong_supports": wrong,
            **dict.fromkeys(("val_dataloader", "val_evaluator", "val_cfg")),
        }
    )
    with redirect_stdout(sys.stderr):
        rows = run_folds(cfg, work_dir / train, [fold], seeds=(0, 1))[fold]
    return mean(row["fewshot/mIoU"] for row in rows)


def main(data_root: Path, work_dir: Path = Path("work_dirs/svf_pairs")) -> None:
    """Print mIoU with the right supports and with another class's, for folds 0 and 1."""
    print("| Fold | Trains | Right support | Another class's |\n|---|---|--:|--:|")
    for fold in (0, 1):
        for train in ("S", "nothing", "all"):
            right, wrong = (score(data_root, train, fold, w, work_dir) for w in (False, True))
            print(f"| {fold} | {train} | {right:.1f} | {wrong:.1f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
