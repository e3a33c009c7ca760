"""SpCL's pseudo-labels with N x N arrays: the benchmark's baseline, and the tests' oracle."""

import numpy as np
import torch
from sklearn.cluster import DBSCAN
from torch import Tensor

from mmext.kernels import linear


def jaccard(squared: np.ndarray, k: int, half_k: int, k2: int) -> np.ndarray:
    """The k-reciprocal Jaccard distance, from (N, N) squared distances."""
    count = len(squared)
    nearest = np.array([_nearest(row, i, max(k, k2)) for i, row in enumerate(squared)])

    def reciprocal(size: int) -> list[np.ndarray]:
        return [row[(nearest[row, :size] == i).any(1)] for i, row in enumerate(nearest[:, :size])]

    halves = reciprocal(half_k)
    weights = np.zeros((count, count), np.float32)
    for i, own in enumerate(reciprocal(k)):
        candidates = (halves[c] for c in own)
        added = [h for h in candidates if 3 * len(np.intersect1d(h, own)) > 2 * len(h)]
        members = np.unique(np.concatenate([own, *added]))
        weights[i, members] = np.exp(-squared[i, members]) / np.exp(-squared[i, members]).sum()
    weights[:] = [weights[row].mean(0) for row in nearest[:, :k2]]

    holders = [column.nonzero()[0] for column in weights.T]
    distance = np.zeros_like(weights)
    for i, row in enumerate(weights):
        shared = np.zeros(count, np.float32)
        for key in row.nonzero()[0]:
            shared[holders[key]] += np.minimum(row[key], weights[holders[key], key])
        distance[i] = np.maximum(1 - shared / (2 - shared), 0)
    return distance


def pseudo_labels(
    features: Tensor,
    eps: float = 0.6,
    k1: int = 30,
    k2: int = 6,
    alpha: float | None = None,
    independence: bool = True,
    compactness: bool = True,
) -> tuple[np.ndarray, float | None]:
    """Return a group for each unit row, and the independence threshold."""
    squared = linear(features, features).mul_(-2).add_(2).cpu().numpy()  # the kernel that ours uses
    distance = jaccard(squared, k1, round(k1 / 2) + 1, k2)
    del squared
    alone = len(features) + np.arange(len(features))
    found = (
        DBSCAN(value, min_samples=4, metric="precomputed").fit_predict(distance)
        for value in (eps, eps - 0.02, eps + 0.02)
    )
    labels, tight, loose = (np.where(x < 0, alone, x) for x in found)
    together, together_tight, together_loose = (
        torch.from_numpy(x[:, None] == x).float() for x in (labels, tight, loose)
    )
    comp, indep = (
        (together.minimum(other).sum(1).double() / together.maximum(other).sum(1)).numpy()
        for other in (together_tight, together_loose)
    )
    clusters = [members for c in np.unique(labels) if len(members := np.where(labels == c)[0]) > 1]
    if alpha is None and clusters:
        ranked = sorted((indep[members].max() for members in clusters), reverse=True)
        alpha = ranked[min(len(ranked) - 1, round(0.9 * len(ranked)))]
    for members in clusters:
        for i in members:
            if (independence and indep[members].max() < alpha) or (
                compactness and comp[i] < comp[members].max()
            ):
                labels[i] = alone[i]
    return labels, alpha


def same_partition(first: np.ndarray, second: np.ndarray) -> bool:
    pairs = np.unique(np.stack([first, second]), axis=1).shape[1]
    return pairs == len(np.unique(first)) == len(np.unique(second))


def _nearest(distances: np.ndarray, own: int, k: int) -> np.ndarray:
    """The row itself, then the others by distance, the earlier of equals first."""
    distances = distances.copy()
    distances[own] = -np.inf
    k = min(k, len(distances))
    close = np.flatnonzero(distances <= np.partition(distances, k - 1)[k - 1])
    return close[np.argsort(distances[close], kind="stable")[:k]]
