"""The CPU config's defaults on three small real sets, with no labels, some labels or tracklets."""

from collections.abc import Callable, Iterable, Iterator
from itertools import product
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from torch import Tensor

from benchmarks.spcl_market import CONFIG, market_cut, write_table
from benchmarks.tools import last_scores, run_tool
from mmext.data.crops import numbered
from mmext_spcl import evaluate_retrieval
from mmext_spcl.apis import ReIDInferencer
from mmext_spcl.core.embedder import Embedder
from mmext_spcl.core.network import EmbeddingNeck, ReIDResNet

Row = dict[str, Any]
_GAP = 250  # frames, ten seconds: a tracker would have lost the person


def eth80(data: Path) -> Iterator[Row]:
    """Objects 1 to 5 of each category in 20 views to train, and 6 to 10 in 10 views to test."""
    for category, number in product(range(1, 9), range(1, 11)):
        views = sorted((data / "eth80" / str(category) / str(number)).glob("*.png"))
        split, step = ("train", 2) if number <= 5 else ("test", 4)
        for path in views[:40:step]:
            yield dict(path=path, identity=f"{category}-{number}", split=split)


def vehicles(data: Path) -> Iterator[Row]:
    """Its training list to train, and the two others to test. An identity has two crops."""
    for part in ("train", "val", "test"):
        for name in sorted((data / "vehicles" / f"{part}.txt").read_text().split()):
            identity, _, camera = Path(name).stem.rpartition("_")
            path = data / "vehicles/images" / ("test" if part == "test" else "train") / name
            split = "train" if part == "train" else "test"
            yield dict(path=path, identity=identity, camera=camera, split=split)


def market(data: Path) -> Iterator[Row]:
    return market_cut(data / "market/Market-1501-v15.09.15")


def no_labels(rows: list[Row]) -> list[Row]:
    return [dict(row, identity="") for row in rows]


def a_quarter(rows: list[Row]) -> list[Row]:
    known = sorted({row["identity"] for row in rows})[::4]
    return [row if row["identity"] in known else dict(row, identity="") for row in rows]


def tracklets(rows: list[Row]) -> list[Row]:
    """What a faultless tracker would link: one person in one video, until a long gap."""
    linked: list[Row] = []
    for row in rows:
        _, video, frame, _ = row["path"].name.split("_")
        last: Row = linked[-1] if linked else dict(row, video="", tracklet=0)
        is_same = (last["identity"], last["video"]) == (row["identity"], video)
        goes_on = is_same and int(frame) - last["frame"] <= _GAP
        tracklet = last["tracklet"] + (not goes_on)
        linked.append(dict(row, video=video, frame=int(frame), tracklet=tracklet))
    return no_labels(linked)


SUPERVISED = [
    "default_hooks.memory.oracle=True",
    "train_cfg.max_epochs=5",
    "train_dataloader.sampler.iterations=120",
]
RUNS: dict[str, tuple[Callable[..., Iterable[Row]], Callable[..., list[Row]], list[str]]] = {
    "eth80": (eth80, no_labels, []),
    "vehicles": (vehicles, no_labels, []),
    "market": (market, no_labels, []),
    "eth80-quarter": (eth80, a_quarter, []),
    "market-tracklets": (market, tracklets, []),
    "market-supervised": (market, list, SUPERVISED),
}


def score_parts(run: Path, rows: list[Row]) -> dict[str, float]:
    """Score the halves of a run's model, and the untrained network of the first release."""
    backbone = ReIDResNet("resnet18.tv_in1k")
    released = Embedder(backbone, EmbeddingNeck(512, gem=True)).eval()
    backbone.init_weights()
    inferencer = ReIDInferencer(run, device="cpu")
    blend = inferencer.model.blend
    networks = dict(released=released, trained=inferencer.model.plain)
    networks |= dict(start=blend.start.plain) if blend.start else {}
    paths = [row["path"] for row in rows]

    def embed(network: Callable[[Tensor], Tensor]) -> Tensor:
        return torch.stack([row for _, row in inferencer.embedded(paths, lambda _, x: network(x))])

    features = {name: embed(network) for name, network in networks.items()}
    features["trained, whitened"] = blend.whitening(features["trained"])
    if blend.start:
        features["start, whitened"] = blend.start.blend.whitening(features["start"])
    return {name: _mean_precision(values, rows) for name, values in sorted(features.items())}


def _mean_precision(features: Tensor, rows: list[Row]) -> float:
    columns = [features]
    for key in ("identity", "camera"):
        names = [row.get(key, i) for i, row in enumerate(rows)]
        columns.append(torch.tensor([*map(numbered(names).get, names)]))
    roles = [[row["split"] != other for row in rows] for other in ("gallery", "query")]
    return 100 * evaluate_retrieval(*(column[role] for column in columns for role in roles))["mAP"]


def main(
    data: Annotated[Path, typer.Argument(help="The folder with eth80, vehicles and market.")],
    run: Annotated[list[str] | None, typer.Option(help=f"Default: {', '.join(RUNS)}.")] = None,
    seed: Annotated[list[int] | None, typer.Option(help="Default: 1 and 2.")] = None,
    parts: Annotated[bool, typer.Option(help="Also score the parts of each model.")] = True,
    epochs: Annotated[int | None, typer.Option(help="Stop after this many.")] = None,
    resume: Annotated[bool, typer.Option(help="Go on with the runs in --work-dir.")] = False,
    work_dir: Path = Path("work_dirs/spcl_own"),
) -> None:
    """Print each run's held-out mAP and R1. Training never sees the test table."""
    for name, number in product(run or RUNS, seed or (1, 2)):
        cut, labelled, settings = RUNS[name]
        rows = list(cut(data.absolute()))
        (folder := work_dir / f"{name}{number}").mkdir(parents=True, exist_ok=True)
        write_table(folder / "train.csv", labelled([r for r in rows if r["split"] == "train"]))
        write_table(folder / "test.csv", held_out := [r for r in rows if r["split"] != "train"])
        common = ["--work-dir", folder, "--cfg-options", f"randomness.seed={number}"]
        settings = [*settings, *([f"train_cfg.max_epochs={epochs}"] if epochs else [])]
        run_tool(
            "train",
            CONFIG,
            *["--resume"] * resume,
            *common,
            *settings,
            f"data_root={folder / 'train.csv'}",
        )
        run_tool("test", CONFIG, folder, *common, f"data_root={folder / 'test.csv'}")
        scores = {key: last_scores(folder)[f"reid/{key}"] for key in ("mAP", "R1")}
        scores |= score_parts(folder, held_out) if parts else {}
        shown = "; ".join(f"{key} {value:.1f}" for key, value in scores.items())
        print(f"{name}, seed {number}: {shown}", flush=True)


if __name__ == "__main__":
    typer.run(main)
