"""What pre-training is worth on a folder of classes, with the tiny model at equal steps."""

import json
from pathlib import Path

import typer

from benchmarks.tools import REPO, run_tool

PRETRAIN = REPO / "configs/mrmae/folder/mrmae_convvit-tiny_knn_1xb16-15e_folder.py"
FINETUNE = REPO / "configs/mrmae/folder/convvit-tiny_1xb32-30e_folder.py"
RUNS = {
    # At a learning rate of 0 the run scores and saves the initial weights.
    "none": ["model.teachers=None", "optim_wrapper.optimizer.lr=0.0", "train_cfg.max_epochs=1"],
    "reconstruction": ["model.teachers=None"],
    "mrmae": [],
}


def train(config: Path, work_dir: Path, options: list[str], metric: str) -> float:
    """Run ``tools/train.py``, and return the metric after the last epoch."""
    run_tool("train", config, "--work-dir", work_dir, "--cfg-options", *options)
    log = max(work_dir.glob("*/vis_data/scalars.json"))
    rows = map(json.loads, log.read_text().splitlines())
    return [row[metric] for row in rows if metric in row][-1]


def main(data_root: Path, work_dir: Path = Path("work_dirs/mrmae_transfer"), seed: int = 0) -> None:
    """Print the kNN and the fine-tuned top-1 accuracy after each kind of pre-training."""
    common = [f"data_root={data_root}", f"randomness.seed={seed}"]
    print("| Pre-training | kNN | Fine-tuned |\n|---|---|---|")
    for name, options in RUNS.items():
        knn = train(PRETRAIN, work_dir / name, [*common, *options], "knn/top1")
        tuning = [*common, f"checkpoint={work_dir / name}"]
        tuned = train(FINETUNE, work_dir / f"{name}_finetune", tuning, "accuracy/top1")
        print(f"| {name} | {knn:.1f} | {tuned:.1f} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
