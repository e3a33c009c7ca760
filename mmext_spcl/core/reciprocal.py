"""Who is whose neighbour in the Jaccard distance: by k-reciprocal sets, or camera by camera."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional as F

from mmext_spcl.core.neighbours import Search, dots

_CAMERA_PRIOR = 30
"""A camera's mean is shrunk as if it had this many more pictures at the mean of all."""
_SUBJECT_SHARE = 1 / 3
"""Cameras that explain more of the features' variance are taken to see one subject each."""
_STRANGER = 0.5
"""A row in another camera is a stranger below this share of the k2-th neighbour's similarity."""


class Neighbourhoods(NamedTuple):
    """
    Attributes:
        features: (N, C) unit vectors.
        members: (N, N), non-zero for the rows that encode each row.
        averaged: (N, N), 1 for the rows whose encodings are averaged into each row's.
        stand_ins: If copies were dropped first, the row here that stands for each given row.
    """

    features: Tensor
    members: sparse.csr_array
    averaged: sparse.csr_array
    stand_ins: np.ndarray | slice = slice(None)


def k_reciprocal(features: Tensor, k: int, half_k: int, k2: int, search: Search) -> Neighbourhoods:
    """Zhong et al.'s expanded k-reciprocal sets.

    Args:
        k: Neighbours among which reciprocal ones are sought, the row itself included.
        half_k: The same for the smaller sets that expand them.
        k2: Neighbours whose encodings are averaged.
    """
    nearest = search(features, max(k, half_k, k2))
    own, halves = _reciprocal(nearest[:, :k]), _reciprocal(nearest[:, :half_k])
    shared = (own @ halves.T).multiply(own).tocsr()
    shared.data = 3 * shared.data > 2 * np.diff(halves.indptr)[shared.indices]
    return Neighbourhoods(features, own + shared @ halves, _indicator(nearest[:, :k2]))


def by_camera(
    features: Tensor, cameras: Tensor, k1: int, k2: int, search: Search
) -> Neighbourhoods:
    """CA-Jaccard's sets, sought within a row's camera and among the other cameras apart.

    Of k1, a sixth are sought within and two thirds outside; of k2, a third and the rest. At 30 and
    6 these are the paper's 5 and 20, and 2 and 4. Where the other cameras hold too small a share
    of the pictures for that, or only clear strangers, the surplus is sought within.
    """
    most_outside, k1_sought = round(2 * k1 / 3), round(2 * k1 / 3) + round(k1 / 6)
    outside = search(features, 1 + max(most_outside + 1, k2), cameras)
    own = outside[:, :1]
    within = own.repeat(max(k1_sought + 1, k2), axis=1)
    share = np.empty((len(features), 1))
    for camera in cameras.unique():
        rows = (cameras == camera).nonzero()[:, 0].cpu().numpy()
        found = search(features[rows], within.shape[1])
        within[rows, : found.shape[1]] = rows[found]
        share[rows] = 1 - len(rows) / len(features)
    near, far = (_similarities(features, nearest) for nearest in (within[:, :k2], outside))
    typical = np.maximum(near[:, -1:], far[:, :k2][:, -1:]).clip(min=0)
    plausible = (far >= _STRANGER * typical).sum(1, keepdims=True)
    k1_outside = np.minimum((share * k1_sought).round(), plausible).clip(max=most_outside)
    k2_outside = np.minimum((share * (k2 - 1)).round(), plausible).clip(max=k2 - max(k2 // 3, 1))

    def first(nearest: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Keep each row itself and that many more."""
        return np.where(np.arange(nearest.shape[1]) <= counts, nearest, own)

    members = _reciprocal(first(within, k1_sought - k1_outside))
    members += _reciprocal(first(outside, k1_outside + (k1_outside > 0)))  # as the authors count
    averaged = np.hstack([first(within, k2 - 1 - k2_outside), first(outside, k2_outside)])
    return Neighbourhoods(features, members, _indicator(averaged))


def centred(features: Tensor, cameras: Tensor) -> Tensor:
    """Remove from unit rows what sets their camera's mean apart from the mean of all."""
    _, numbers, counts = cameras.unique(return_inverse=True, return_counts=True)
    parts = numbers.argsort(stable=True).split(counts.tolist())  # index_add_ varies on CUDA
    sums = torch.stack([features[part].sum(0) for part in parts])
    mean = features.mean(0)
    offsets = sums - counts[:, None] * mean
    explained = (offsets.square().sum(1) / counts).sum() / len(features)
    if explained > _SUBJECT_SHARE * (1 - mean.square().sum()):
        return features
    shifts = offsets / (counts[:, None] + _CAMERA_PRIOR)
    moved = shifts[numbers].neg_().add_(features)
    return F.normalize(moved, out=moved)


def _similarities(features: Tensor, nearest: np.ndarray) -> np.ndarray:
    """Of each row to its neighbours; -1 to itself."""
    ends = np.arange(0, nearest.size + 1, nearest.shape[1], dtype=np.int32)
    found = dots(features.cpu().numpy(), ends, nearest.flatten()).reshape(nearest.shape)
    return np.where(nearest == nearest[:, :1], -1, found)


def _indicator(columns: np.ndarray) -> sparse.csr_array:
    count, k = columns.shape
    ends = np.arange(0, columns.size + 1, k, dtype=np.int32)
    matrix = sparse.csr_array(
        (np.ones(columns.size, np.int16), columns.flatten(), ends), (count, count)
    )
    matrix.sum_duplicates()
    matrix.data[:] = 1
    return matrix


def _reciprocal(nearest: np.ndarray) -> sparse.csr_array:
    forward = _indicator(nearest)
    return forward.multiply(forward.T).tocsr()
