"""The paper's SpCL and each switch beyond it, unsupervised, on a cut of Market-1501."""

import csv
from itertools import chain
from pathlib import Path
from statistics import mean
from typing import Annotated

import typer

from benchmarks.tools import REPO, last_scores, run_tool
from mmext.io.checkpoints import find_checkpoint

CONFIG = REPO / "configs/spcl/own/spcl_r18_1xb32-15e_own.py"
HOOK = "default_hooks.memory"
UNDO = {
    "paper": [],
    "cluster-memory": [
        "model.memory.type=HybridMemory",
        "model.memory.momentum=0.2",
        f"{HOOK}.eps=0.6",
        f"{HOOK}.refresh=False",
        *(f"{HOOK}.{name}=True" for name in ("outliers", "independence", "compactness")),
    ],
    "gem": ["model.neck.gem=False"],
    "centring": [f"{HOOK}.centre_cameras=False"],
    "ca-jaccard": [f"{HOOK}.camera_aware=False"],
}
"""What turns each switch of the config off. A run has its own switch and those above it."""
DINOV2 = [
    "model.backbone.type=ReIDViT",
    "model.backbone.name=vit_small_patch14_reg4_dinov2.lvd142m",
    "model.neck.in_channels=384",
    "model.neck.gem=False",
    "optim_wrapper.optimizer.type=AdamW",
    "optim_wrapper.optimizer.lr=3e-5",
    "optim_wrapper.optimizer.weight_decay=0.01",
]
RUNS = {
    **{name: [*chain(*[*UNDO.values()][i + 1 :])] for i, name in enumerate(UNDO)},
    **{f"no-{name}": UNDO[name] for name in ("gem", "centring")},
    "dinov2": DINOV2,
}


def write_cut(market: Path, table: Path, first: int = 0) -> None:
    """List 150 training identities, unlabelled, and 150 query identities, from the ``first`` on."""

    def identity(path: Path) -> int:
        return int(path.name.split("_")[0])

    train, query, gallery = (
        sorted((market.absolute() / part).glob("*.jpg"))
        for part in ("bounding_box_train", "query", "bounding_box_test")
    )
    train_ids, test_ids = (
        sorted(set(map(identity, p)))[first : first + 150] for p in (train, query)
    )
    with table.open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["path", "identity", "camera", "split"])
        for split, paths in dict(train=train, query=query, gallery=gallery).items():
            writer.writerows(
                [
                    path,
                    "" if split == "train" else identity(path),
                    path.name.split("_")[1][:2],
                    split,
                ]
                for path in paths
                if identity(path) in (train_ids if split == "train" else test_ids)
            )


def train_and_test(work_dir: Path, options: list[str], amp: bool = False) -> dict[str, float]:
    common = ["--work-dir", work_dir, "--cfg-options", *options]
    run_tool("train", CONFIG, *(["--amp"] if amp else []), *common)
    run_tool("test", CONFIG, find_checkpoint(work_dir), *common)
    return last_scores(work_dir)


def main(
    market: Annotated[Path, typer.Argument(help="The folder Market-1501-v15.09.15.")],
    run: Annotated[list[str] | None, typer.Option(help=f"Default: {', '.join(RUNS)}.")] = None,
    seed: Annotated[list[int] | None, typer.Option(help="Default: 1 and 2.")] = None,
    first: Annotated[int, typer.Option(help="150 gives other identities, for tuning.")] = 0,
    epochs: int = 15,
    work_dir: Path = Path("work_dirs/spcl_market"),
    amp: bool = False,
) -> None:
    """Print mAP and R1 after the last epoch, for each seed."""
    work_dir.mkdir(parents=True, exist_ok=True)
    write_cut(market, work_dir / "cut.csv", first)
    print("| Run | mAP | R1 | Mean mAP |\n|---|---|---|---|")
    for name in run or RUNS:
        results = []
        for number in seed or (1, 2):
            options = [f"data_root={work_dir / 'cut.csv'}", f"randomness.seed={number}"]
            options += [f"train_cfg.max_epochs={epochs}", *RUNS[name]]
            results.append(train_and_test(work_dir / f"{name}{number}", options, amp))
        maps, firsts = (", ".join(f"{r[k]:.1f}" for r in results) for k in ("reid/mAP", "reid/R1"))
        print(
            f"| {name} | {maps} | {firsts} | {mean(r['reid/mAP'] for r in results):.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    typer.run(main)
