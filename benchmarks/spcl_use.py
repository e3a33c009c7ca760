"""Searching, linking tracklets and a tracker's thresholds, on a cut of Market-1501's gallery."""

from collections import defaultdict
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from torch import Tensor
from torch.nn import functional as F

from mmext.data.crops import Crop, numbered, read_crops
from mmext_spcl.apis import ReIDInferencer
from mmext_spcl.core.retrieval import evaluate_retrieval
from mmext_spcl.core.statistics import cluster_statistics

THRESHOLDS = {"DeepSORT": (2.0, 1.1), "StrongSORT": (0.3, 0.8)}  # mmdet's, and the shipped ones


def cut(folder: Path, identities: int) -> list[Crop]:
    """Return the lowest identities' crops. One identity in one sequence is a tracklet."""
    crops = [crop for crop in read_crops(folder) if crop.label not in (None, "0")]
    kept = sorted({int(str(crop.label)) for crop in crops})[:identities]
    return [
        crop._replace(tracklet="_".join(Path(crop.path).name.split("_")[:2]))
        for crop in crops
        if int(str(crop.label)) in kept
    ]


def tracker_distances(crops: list[Crop], features: Tensor) -> dict[bool, Tensor]:
    """Compare each tracklet with its last crop (True) and with its camera's strangers (False).

    Returns:
        (pairs, 2) distances: DeepSORT's, and StrongSORT's without its motion term.
    """
    tracks, pairs = defaultdict(list), defaultdict(list)
    for row, crop in enumerate(crops):
        tracks[crop.tracklet].append(row)
    for *earlier, last in (rows for rows in tracks.values() if len(rows) >= 3):
        mean, own = features[earlier[-10:]].mean(0), crops[last]
        strangers = [
            i for i, c in enumerate(crops) if c.camera == own.camera and c.label != own.label
        ]
        for is_same, seen in ((True, features[[last]]), (False, features[strangers])):
            cosines = seen @ F.normalize(mean, dim=0)
            pairs[is_same].append(torch.stack([(seen - mean).norm(dim=1), 1 - cosines], 1))
    return {is_same: torch.cat(rows) for is_same, rows in pairs.items()}


def main(
    market: Annotated[Path, typer.Argument(help="The folder Market-1501-v15.09.15.")],
    weights: Annotated[str | None, typer.Option(help="Default: the untrained backbone.")] = None,
    identities: int = 25,
) -> None:
    """Print mAP, the linked pairs' precision and recall, and what each threshold accepts."""
    model, crops = ReIDInferencer(weights), cut(market / "bounding_box_test", identities)
    numbers = numbered(crop.label for crop in crops)
    ids = torch.tensor([numbers[crop.label] for crop in crops])
    cameras = torch.tensor([crop.camera for crop in crops])
    scored = {"as it is": model(crops)}
    if model.needs_whitening:
        scored["whitened"] = model.whitened_features(crops)
    for name, features in scored.items():
        score = evaluate_retrieval(features, features, ids, ids, cameras, cameras)["mAP"]
        print(f"{len(crops)} crops, {name}: {100 * score:.1f} mAP")

    (labels,) = model.cluster(crops).values()
    firsts = np.unique([str(crop.tracklet) for crop in crops], return_index=True)[1]
    pairs = cluster_statistics(labels[firsts], ids[firsts].numpy())
    print(
        f"{len(firsts)} tracklets, linked: pair precision {pairs['pair_precision']:.2f}, "
        f"recall {pairs['pair_recall']:.2f}"
    )

    if model.needs_whitening:  # a tracker meets other subjects than it was whitened on
        scored["as it is"] = model.whitened_on(cut(market / "bounding_box_train", 15))(crops)
    distances = tracker_distances(crops, scored["as it is"])
    for column, (tracker, thresholds) in enumerate(THRESHOLDS.items()):
        for threshold in thresholds:
            same, other = (
                (distances[k][:, column] <= threshold).float().mean() for k in (True, False)
            )
            print(
                f"{tracker} at {threshold}: accepts {same:.0%} of matches, {other:.0%} of strangers"
            )


if __name__ == "__main__":
    typer.run(main)
