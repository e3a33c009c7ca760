"""Pseudo-labels: DBSCAN on the Jaccard distance, then the self-paced reliability filter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from mmext_spcl.core.approximate import approximate_neighbours, require_faiss
from mmext_spcl.core.jaccard import jaccard_graph
from mmext_spcl.core.neighbours import Labels, Search, nearest_neighbours, one_per_row, unit_rows
from mmext_spcl.core.reciprocal import Neighbourhoods, by_camera, centred, k_reciprocal


@dataclass(frozen=True)
class PseudoLabels:
    """
    Attributes:
        labels: (N,) groups numbered from 0. An outlier is alone in its group.
        alpha: The independence threshold. None as long as no cluster has been found.
    """

    labels: Tensor
    alpha: float | None


@dataclass(frozen=True)
class Clustering:
    """How features are grouped. The camera options do nothing without two known cameras.

    Attributes:
        eps: DBSCAN's radius on the Jaccard distance.
        eps_gap: How much the radius is loosened and tightened to test a cluster.
        k1: Neighbours in the k-reciprocal encoding.
        k2: Neighbours whose encodings are averaged.
        min_samples: Rows within ``eps``, itself included, that make a row a core point.
        independence: Dissolve clusters that grow too much at the looser radius.
        compactness: Release members that split off at the tighter radius.
        camera_aware: Seek neighbours within and across cameras apart (CA-Jaccard).
        centre_cameras: First remove each camera's mean feature.
        approximate: Seek neighbours through faiss.
    """

    eps: float = 0.6
    eps_gap: float = 0.02
    k1: int = 30
    k2: int = 6
    min_samples: int = 4
    independence: bool = True
    compactness: bool = True
    camera_aware: bool = False
    centre_cameras: bool = False
    approximate: bool = False

    def __post_init__(self) -> None:
        self._check_radius(self.eps)
        if min(counts := (self.k1, self.k2, self.min_samples)) < 1:
            raise ValueError(f"k1, k2 and min_samples must be positive; got {counts}.")
        if self.approximate:
            require_faiss()

    def neighbourhoods(
        self,
        features: Tensor,
        cameras: Labels | None = None,
        wrap: Callable[[Search], Search] = lambda search: search,
    ) -> Neighbourhoods:
        """Do the costly part, the search, which ``wrap`` may share among processes."""
        features = unit_rows(features)
        if len(features) > 1 and (features.amax(0) - features.amin(0)).max() < 1e-5:
            raise ValueError(
                "All features are the same, so there is nothing to cluster. Either the pictures "
                "are identical or the model has collapsed: check its weights, or lower the "
                "learning rate."
            )
        search = wrap(approximate_neighbours if self.approximate else nearest_neighbours)
        if cameras is not None:
            cameras = one_per_row(cameras, features, "cameras")
            if len(cameras[cameras >= 0].unique()) > 1:
                features = centred(features, cameras) if self.centre_cameras else features
                if self.camera_aware:
                    return by_camera(features, cameras, self.k1, self.k2, search)
        # The authors' code takes k1 neighbours where the re-ranking paper takes k1 + 1.
        return k_reciprocal(
            features, self.k1, min(round(self.k1 / 2) + 1, self.k1), self.k2, search
        )

    def labels(
        self, neighbourhoods: Neighbourhoods, radii: Sequence[float], alpha: float | None = None
    ) -> list[PseudoLabels]:
        """Group the rows once for each radius, in place of ``eps``."""
        for radius in radii:
            self._check_radius(radius)
        graph = jaccard_graph(neighbourhoods, max(radii) + self.eps_gap)
        device = neighbourhoods.features.device
        return [self._reliable(graph, radius, alpha, device) for radius in radii]

    def _reliable(
        self, graph: sparse.csr_array, eps: float, alpha: float | None, device: torch.device
    ) -> PseudoLabels:
        labels, tight, loose = (
            _noise_as_singletons(dbscan(graph, radius, self.min_samples))
            for radius in (eps, eps - self.eps_gap, eps + self.eps_gap)
        )
        comp, indep = _iou(labels, tight), _group_max(labels, _iou(labels, loose))
        threshold = _threshold(indep[np.bincount(labels) > 1]) if alpha is None else alpha
        stays = np.ones(len(labels), bool)
        if self.independence and threshold is not None:
            stays &= indep[labels] >= threshold
        if self.compactness:
            stays &= comp == _group_max(labels, comp)[labels]
        groups = _noise_as_singletons(np.where(stays, labels, -1))
        return PseudoLabels(torch.from_numpy(groups).to(device), threshold)

    def _check_radius(self, eps: float) -> None:
        if not 0 <= self.eps_gap < eps < 1 - self.eps_gap:
            raise ValueError(
                f"eps, give or take {self.eps_gap}, must lie between 0 and 1; got {eps}."
            )


def pseudo_labels(
    features: Tensor,
    eps: float = 0.6,
    *,
    alpha: float | None = None,
    cameras: Labels | None = None,
    **options: Any,
) -> PseudoLabels:
    """Group (N, C) features into reliable clusters and outliers, without N x N memory.

    Args:
        alpha: The threshold of an earlier call. Default: the one that keeps 90% of the clusters.
        cameras: (N,) numbers, -1 where unknown.
        **options: See ``Clustering``, also for ``eps``.

    Raises:
        ValueError: If a row is zero or not finite, or all rows are the same.
    """
    clustering = Clustering(eps, **options)
    return clustering.labels(clustering.neighbourhoods(features, cameras), [eps], alpha)[0]


def dbscan(graph: sparse.csr_array, eps: float, min_samples: int = 4) -> np.ndarray:
    """Return scikit-learn's labels, -1 for noise, without its Python loop over the rows.

    Args:
        graph: Symmetric distances, each row's to itself included.
    """
    near = sparse.csr_array(
        (graph.data <= eps, graph.indices, graph.indptr), graph.shape, copy=True
    )
    near.eliminate_zeros()
    core = np.diff(near.indptr) >= min_samples
    near = near[:, core]
    _, clusters = connected_components(near[core], directed=False)  # numbered by their first rows
    labels, reached = np.full(len(core), -1), np.diff(near.indptr) > 0
    labels[reached] = np.minimum.reduceat(clusters[near.indices], near.indptr[:-1][reached])
    return labels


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
