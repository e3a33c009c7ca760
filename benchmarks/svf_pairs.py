"""Novel-class mIoU of each backbone and way of tuning it, on wide two-object images."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from statistics import mean
from typing import Annotated, Any

import typer
from mmengine import Config

from mmext.io.shipped import find_config
from mmext_svf.engine.fold_runs import run_folds


def trained(model: str, size: tuple[int, int], train: str) -> tuple[str, dict[str, Any]]:
    options = {"size": size, "train_cfg.max_epochs": 3, "model.backbone.tuning.train": train}
    return f"svf_{model}_1xb4-4e_own", options


SMALL, LARGE = (113, 289), (168, 434)
RUNS = {
    "r50-frozen": trained("baseline_r50-in1k", SMALL, "nothing"),
    "r50-all": trained("baseline_r50-in1k", SMALL, "all"),
    "r50-svf": trained("baseline_r50-in1k", SMALL, "S"),
    "r50-svf-large": trained("baseline_r50-in1k", LARGE, "S"),
    "dinov2-frozen": ("ridge_dinov2-s_own", {"size": LARGE}),
    "dinov2-svf": trained("ridge_dinov2-s", LARGE, "S"),
}


def score(data_root: Path, run: str, fold: int, wrong: bool, amp: bool, work_dir: Path) -> float:
    name, options = RUNS[run]
    cfg = Config.fromfile(find_config(name))
    cfg.merge_from_dict(
        {
            **options,
            "data_root": str(data_root),
            "test_dataloader.dataset.wrong_supports": wrong,
            **dict.fromkeys(("val_dataloader", "val_evaluator", "val_cfg")),
        }
    )
    if amp and cfg.get("optim_wrapper"):
        cfg.optim_wrapper.type = "AmpOptimWrapper"
    with redirect_stdout(sys.stderr):
        rows = run_folds(cfg, work_dir / run, [fold], seeds=(0, 1))[fold]
    return mean(row["fewshot/mIoU"] for row in rows)


def main(
    data_root: Path,
    run: Annotated[list[str] | None, typer.Option(help=f"Default: {', '.join(RUNS)}.")] = None,
    fold: Annotated[list[int] | None, typer.Option(help="Default: 0 and 1.")] = None,
    control: Annotated[bool, typer.Option(help="Also score another class's supports.")] = True,
    amp: bool = False,
    work_dir: Path = Path("work_dirs/svf_pairs"),
) -> None:
    """Print mIoU with the right supports and, in brackets, with another class's."""
    folds = fold or [0, 1]
    print(f"| Run | {' | '.join(f'Fold {i}' for i in folds)} |\n|---|{'---|' * len(folds)}")
    for name in run or RUNS:
        cells = []
        for i in folds:
            right, *wrong = (
                score(data_root, name, i, w, amp, work_dir) for w in (False, True)[: 1 + control]
            )
            cells.append(f"{right:.1f}" + "".join(f" ({value:.1f})" for value in wrong))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
