"""The paper's SpCL and each switch beyond it, unsupervised, on a cut of Market-1501."""

import csv
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from statistics import mean
from typing import Annotated, Any

import typer

from benchmarks.tools import REPO, last_scores, run_tool
from mmext.io.checkpoints import find_checkpoint

CONFIG = REPO / "configs/spcl/own/spcl_r18_1xb32-15e_own.py"
HOOK = "default_hooks.memory"
PLAIN = [
    "default_hooks.safeguard=None",
    f"{HOOK}.eps=0.5",
    f"{HOOK}.k1=30",
    f"{HOOK}.whiten=False",
    "model.neck.stages=1",
    "model.backbone.last_stride=1",
    "model.backbone.frozen_stages=0",
    "train_dataloader.sampler.iterations=100",
    "param_scheduler.0.gamma=1",
]
"""What the switches are compared on: the paper's network, with no whitening or blend."""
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
RUNS = {
    **{name: [*chain(*[*UNDO.values()][i + 1 :])] for i, name in enumerate(UNDO)},
    **{f"no-{name}": UNDO[name] for name in ("gem", "centring")},
}


def market_cut(market: Path, first: int = 0) -> Iterator[dict[str, Any]]:
    """Yield the crops of 150 training and 150 query identities, from the ``first`` on."""

    def identity(path: Path) -> int:
        return int(path.name.split("_")[0])

    train, query, gallery = (
        sorted((market.absolute() / part).glob("*.jpg"))
        for part in ("bounding_box_train", "query", "bounding_box_test")
    )
    train_ids, test_ids = (
        sorted(set(map(identity, p)))[first : first + 150] for p in (train, query)
    )
    for split, paths in dict(train=train, query=query, gallery=gallery).items():
        for path in paths:
            if identity(path) in (train_ids if split == "train" else test_ids):
                camera = path.name.split("_")[1][:2]
                yield dict(path=path, identity=identity(path), camera=camera, split=split)


def write_table(path: Path, rows: list[dict[str, Any]]) -> None:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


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
    rows = [*market_cut(market, first)]
    write_table(
        work_dir / "cut.csv", [r | dict(identity="") if r["split"] == "train" else r for r in rows]
    )
    print("| Run | mAP | R1 | Mean mAP |\n|---|---|---|---|")
    for name in run or RUNS:
        results = []
        for number in seed or (1, 2):
            options = [f"data_root={work_dir / 'cut.csv'}", f"randomness.seed={number}"]
            options += [f"train_cfg.max_epochs={epochs}", *PLAIN, *RUNS[name]]
            results.append(train_and_test(work_dir / f"{name}{number}", options, amp))
        maps, firsts = (", ".join(f"{r[k]:.1f}" for r in results) for k in ("reid/mAP", "reid/R1"))
        print(
            f"| {name} | {maps} | {firsts} | {mean(r['reid/mAP'] for r in results):.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    typer.run(main)
