"""Grouping crops, or linking whole tracklets, into identities."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mmext.data.crops import Crop, check_cameras, numbered
from mmext_spcl.apis.tracklets import Rows, Units
from mmext_spcl.core.adaptive import AUTO, fitted_clustering, widened
from mmext_spcl.core.clustering import Clustering
from mmext_spcl.core.constraints import Constraints

# Training's self-paced filter dissolves a tenth of any clustering.
_UNFILTERED = dict(eps_gap=0, independence=False, compactness=False)
# An identity has far fewer tracklets than crops: about one for each camera.
_FOR_TRACKLETS = dict(eps=0.5, k1=AUTO, k2=2, min_samples=2)
_TRACKLET_K1 = 6
_LEAST_LINKED = 0.1  # cosine
_NO_CAMERAS = (
    "pass --cfg-options default_hooks.memory.camera_aware=False "
    "default_hooks.memory.centre_cameras=False"
)


def group(
    units: Units,
    rows: Rows,
    cameras: Sequence[int] | None,
    trained: Mapping[str, Any],
    chosen: Mapping[str, Any],
    radii: Sequence[float] | None,
    device: torch.device,
) -> dict[float, np.ndarray]:
    """Return for each eps the identity of each item but those that could not be read.

    Args:
        rows: See ``Units.pooled``.
        trained: The model's settings for clustering crops.
        chosen: The user's, which also hold for tracklets.
    """
    middles, features = units.pooled(rows)
    features = features.to(device)
    for_units = _FOR_TRACKLETS if units.are_tracklets else {}
    settings = {"k1": Clustering.k1, **trained, **for_units, **chosen}
    known = _cameras(units, middles, settings) if cameras is None else [cameras[i] for i in middles]
    most_k1 = max(len(set(known or ())), _TRACKLET_K1) if units.are_tracklets else Clustering.k1
    clustering = fitted_clustering(settings | _UNFILTERED, features, known, most_k1)
    clustering = replace(clustering, k2=min(clustering.k1, clustering.k2))
    neighbourhoods = clustering.neighbourhoods(features, known)
    if not radii and settings.get("eps") == AUTO:
        results = dict([widened(clustering, neighbourhoods)])
    else:
        radii = radii or [clustering.eps]
        results = dict(zip(radii, clustering.labels(neighbourhoods, radii), strict=True))

    row_of = {units.unit_of[position]: row for row, position in enumerate(middles)}
    apart = [
        (row_of[unit], row_of[rival])
        for unit, rivals in units.rivals().items()
        for rival in rivals
        if unit in row_of and rival in row_of
    ]
    kept = units.kept(rows)
    members = [row_of[units.unit_of[position]] for position in kept]
    in_tracklet = np.array([units.is_tracklet(position) for position in kept])
    groupings = {}
    for eps, result in results.items():
        labels = result.labels.cpu().numpy()
        if units.are_tracklets:
            labels = Constraints(np.arange(len(labels)), apart).enforce(labels, features)
            labels = _without_strangers(labels, features.cpu())
        sizes = np.bincount(labels := labels[members])
        is_identity = (sizes > 1) | (np.bincount(labels, in_tracklet) > 0)
        ranks = np.lexsort([~is_identity, -sizes]).argsort()
        groupings[eps] = np.where(is_identity, ranks, -1)[labels]
    return groupings


def _cameras(units: Units, middles: Sequence[int], settings: Mapping[str, Any]) -> list[int] | None:
    if not (settings.get("camera_aware") or settings.get("centre_cameras")):
        return None
    items = ((position, units.items[position]) for position in middles)
    crops = [item if isinstance(item, Crop) else Crop(f"image {i}") for i, item in items]
    check_cameras(crops, _NO_CAMERAS)
    numbers = numbered(crop.camera for crop in crops)
    return [numbers[crop.camera] for crop in crops] if len(numbers) > 1 else None


def _without_strangers(labels: np.ndarray, features: Tensor) -> np.ndarray:
    """Release the rows that are unlike the rest of their group.

    The Jaccard distance knows only ranks, and among few tracklets even a stranger is the nearest.
    """
    groups = torch.from_numpy(labels)
    sums = features.new_zeros(len(labels), features.shape[1]).index_add_(0, groups, features)
    alike = (F.normalize(sums[groups] - features) * features).sum(1).numpy() >= _LEAST_LINKED
    return np.where(alike, labels, len(labels) + np.arange(len(labels)))
