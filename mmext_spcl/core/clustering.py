"""Pseudo-labels: DBSCAN on the Jaccard distance, then the self-paced reliability filter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from mmext_spcl.core.approximate import approximate_neighbours, require_faiss
from mmext_spcl.core.copies import thin_copies
from mmext_spcl.core.dbscan import dbscan
from mmext_spcl.core.jaccard import encode, jaccard_graph, pair_distances
from mmext_spcl.core.neighbours import Labels, Search, nearest_neighbours, one_per_row, unit_rows
from mmext_spcl.core.parallel import in_parallel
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
        eps: DBSCAN's eps on the Jaccard distance.
        eps_gap: How much eps is loosened and tightened to test a cluster.
        k1: Neighbours in the k-reciprocal encoding.
        k2: Neighbours whose encodings are averaged.
        min_samples: Rows within ``eps``, itself included, that make a row a core point.
        independence: Dissolve clusters that grow too much at the looser eps.
        compactness: Release members that split off at the tighter eps.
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
        self._check_eps(self.eps)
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
        """Search, which ``wrap`` may share among processes. One of them can then do the rest."""
        features = unit_rows(features)
        if len(features) > 1 and (features.amax(0) - features.amin(0)).max() < 1e-5:
            raise ValueError(
                "All features are the same, so there is nothing to cluster. Either the images "
                "are identical or the model has collapsed: check its weights, or lower the "
                "learning rate."
            )
        search = wrap(approximate_neighbours if self.approximate else nearest_neighbours)
        if cameras is not None:
            cameras = one_per_row(cameras, features, "cameras")
            is_used = self.camera_aware or self.centre_cameras
            cameras = cameras if is_used and len(cameras[cameras >= 0].unique()) > 1 else None
        keep = max(self.k1, self.k2, self.min_samples) + 1
        kept, stand_ins = thin_copies(features, self.min_samples, keep, cameras)
        if len(kept) < len(features):
            features, cameras = features[kept], None if cameras is None else cameras[kept]
        return replace(self._search(features, cameras, search), stand_ins=stand_ins)

    def _search(self, features: Tensor, cameras: Tensor | None, search: Search) -> Neighbourhoods:
        if cameras is not None:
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
        """Group the rows once for each eps in ``radii``, in place of ``self.eps``."""
        for eps in radii:
            self._check_eps(eps)
        encodings, averaged = encode(neighbourhoods), neighbourhoods.averaged
        # Enough neighbours to show that a row is a core point.
        reach = averaged if self.k2 >= self.min_samples else averaged @ averaged
        nearby = pair_distances(encodings, (reach + reach.T).tocsr())
        return [
            self._reliable(self._graph(encodings, nearby, eps), eps, alpha, neighbourhoods)
            for eps in radii
        ]

    def _graph(
        self, encodings: sparse.csr_array, nearby: sparse.csr_array, eps: float
    ) -> sparse.csr_array:
        """Return distances on which DBSCAN, at ``eps`` give or take the gap, does as on all.

        Core points that their nearest neighbours already join at the tightest eps stay joined
        at any other. They need no comparing, and another row needs only its nearest few of them.
        In a crowd of similar rows that leaves out almost every pair.
        """
        cores = dbscan(nearby, eps - self.eps_gap, self.min_samples, borders=False)
        joined = _noise_as_singletons(cores)
        return jaccard_graph(encodings, eps + self.eps_gap, nearby, joined, self.min_samples)

    def _reliable(
        self, graph: sparse.csr_array, eps: float, alpha: float | None, rows: Neighbourhoods
    ) -> PseudoLabels:
        def groups_at(value: float) -> np.ndarray:
            return _noise_as_singletons(dbscan(graph, value, self.min_samples), rows.stand_ins)

        labels, tight, loose = in_parallel(groups_at, (eps, eps - self.eps_gap, eps + self.eps_gap))
        comp, indep = _iou(labels, tight), _group_max(labels, _iou(labels, loose))
        threshold = _threshold(indep[np.bincount(labels) > 1]) if alpha is None else alpha
        stays = np.ones(len(labels), bool)
        if self.independence and threshold is not None:
            stays &= indep[labels] >= threshold
        if self.compactness:
            stays &= comp == _group_max(labels, comp)[labels]
        reliable = np.full(graph.shape[0], -1)
        reliable[rows.stand_ins] = np.where(stays, labels, -1)
        groups = _noise_as_singletons(reliable, rows.stand_ins)
        return PseudoLabels(torch.from_numpy(groups).to(rows.features.device), threshold)

    def _check_eps(self, eps: float) -> None:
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

    Rows that are the same up to noise always share a group, if there are ``min_samples`` of them.

    Args:
        alpha: The threshold of an earlier call. Default: the one that keeps 90% of the clusters.
        cameras: (N,) numbers, -1 where unknown.
        **options: See ``Clustering``, also for ``eps``.

    Raises:
        ValueError: If a row is zero or not finite, or all rows are the same.
    """
    clustering = Clustering(eps, **options)
    return clustering.labels(clustering.neighbourhoods(features, cameras), [eps], alpha)[0]


def _noise_as_singletons(labels: np.ndarray, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Number the groups of ``rows`` from 0. A row that is named several times is in one group."""
    distinct = np.where(labels < 0, len(labels) + np.arange(len(labels)), labels)[rows]
    return (np.bincount(distinct) > 0).cumsum()[distinct] - 1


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
