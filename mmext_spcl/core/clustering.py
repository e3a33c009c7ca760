"""Pseudo-labels: DBSCAN on the Jaccard distance, then the self-paced reliability filter."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from sklearn.cluster import DBSCAN
from torch import Tensor

from mmext_spcl.core.jaccard import jaccard_graph
from mmext_spcl.core.neighbours import unit_rows


@dataclass(frozen=True)
class PseudoLabels:
    """
    Attributes:
        labels: (N,) groups numbered from 0. An outlier is alone in its group.
        alpha: The independence threshold. None as long as no cluster has been found.
    """

    labels: Tensor
    alpha: float | None


def pseudo_labels(
    features: Tensor,
    eps: float = 0.6,
    *,
    alpha: float | None = None,
    eps_gap: float = 0.02,
    k1: int = 30,
    k2: int = 6,
    min_samples: int = 4,
    independence: bool = True,
    compactness: bool = True,
    nearest: np.ndarray | None = None,
) -> PseudoLabels:
    """Group (N, C) features into reliable clusters and outliers, exactly and without N x N memory.

    Args:
        eps: DBSCAN's radius on the Jaccard distance.
        alpha: The threshold of an earlier call. Default: the one that keeps 90% of the clusters.
        eps_gap: How much the radius is loosened and tightened to test a cluster.
        k1: Neighbours in the k-reciprocal encoding.
        k2: Neighbours whose encodings are averaged.
        min_samples: Rows within ``eps``, itself included, that make a row a core point.
        independence: Dissolve clusters that grow too much at the looser radius.
        compactness: Release members that split off at the tighter radius.
        nearest: Each row's max(k1, k2) nearest rows, itself first, if they are known.

    Raises:
        ValueError: If a row is zero or not finite, or all rows are the same.
    """
    (labels,) = pseudo_labels_at(
        features, [eps], alpha, eps_gap, k1, k2, min_samples, independence, compactness, nearest
    )
    return labels


def pseudo_labels_at(
    features: Tensor,
    radii: Sequence[float],
    alpha: float | None = None,
    eps_gap: float = 0.02,
    k1: int = 30,
    k2: int = 6,
    min_samples: int = 4,
    independence: bool = True,
    compactness: bool = True,
    nearest: np.ndarray | None = None,
) -> list[PseudoLabels]:
    """``pseudo_labels`` for several values of ``eps``, from one neighbour search."""
    if not (0 <= eps_gap < min(radii) and max(radii) + eps_gap < 1):
        raise ValueError(f"eps, give or take {eps_gap}, must lie between 0 and 1; got {radii}.")
    if min(k1, k2, min_samples) < 1:
        raise ValueError(f"k1, k2 and min_samples must be positive; got {k1, k2, min_samples}.")
    features = unit_rows(features)
    if len(features) > 1 and (features.amax(0) - features.amin(0)).max() < 1e-5:
        raise ValueError(
            "All features are the same, so there is nothing to cluster. Either the pictures are "
            "identical or the model has collapsed: check its weights, or lower the learning rate."
        )
    graph = jaccard_graph(features, max(radii) + eps_gap, k1, k2, nearest)

    results = []
    for eps in radii:
        labels, tight, loose = (
            _noise_as_singletons(dbscan(graph, radius, min_samples))
            for radius in (eps, eps - eps_gap, eps + eps_gap)
        )
        comp, indep = _iou(labels, tight), _group_max(labels, _iou(labels, loose))
        threshold = _threshold(indep[np.bincount(labels) > 1]) if alpha is None else alpha
        stays = np.ones(len(labels), bool)
        if independence and threshold is not None:
            stays &= indep[labels] >= threshold
        if compactness:
            stays &= comp == _group_max(labels, comp)[labels]
        groups = _noise_as_singletons(np.where(stays, labels, -1))
        results.append(PseudoLabels(torch.from_numpy(groups).to(features.device), threshold))
    return results


def dbscan(graph: sparse.csr_array, eps: float, min_samples: int = 4) -> np.ndarray:
    """Return scikit-learn's labels, -1 for noise, for a graph of distances."""
    # Only who is within eps matters. Equal weights spare scikit-learn a sort of every row.
    within = sparse.csr_matrix(graph, copy=True)
    within.data = (within.data <= eps).astype(np.float32)
    within.eliminate_zeros()
    return DBSCAN(1.0, min_samples=min_samples, metric="precomputed").fit_predict(within)


def _noise_as_singletons(labels: np.ndarray) -> np.ndarray:
    distinct = np.where(labels < 0, len(labels) + np.arange(len(labels)), labels)
    return np.unique(distinct, return_inverse=True)[1]


def _iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each row, the intersection over union of its groups in two partitions."""
    _, pair, counts = np.unique(
        first * len(first) + second, return_inverse=True, return_counts=True
    )
    both = counts[pair]
    union = np.bincount(first)[first] + np.bincount(second)[second] - both
    return (both / union).astype(np.float32)  # so that an fp32 threshold is stored exactly


def _group_max(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    best = np.zeros(labels.max() + 1, values.dtype)
    np.maximum.at(best, labels, values)
    return best


def _threshold(independence: np.ndarray) -> float | None:
    count = len(independence)
    return float(np.sort(independence)[::-1][min(count - 1, round(0.9 * count))]) if count else None
