"""Who is whose neighbour in the Jaccard distance: by k-reciprocal sets, or camera by camera."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional as F

from mmext_spcl.core.neighbours import Search, dots
from mmext_spcl.core.parallel import by_rows, compiled

_CAMERA_PRIOR = 30
"""A camera's mean is shrunk as if it had this many more images at the mean of all."""
_SUBJECT_SHARE = 1 / 3
"""Cameras that explain more of the features' variance are taken to see one subject each."""
_STRANGER = 0.5
"""A row in another camera is a stranger below this share of the k2-th neighbour's similarity."""


_Sets = tuple[sparse.csr_array, sparse.csr_array]


@dataclass(frozen=True)
class Neighbourhoods:
    """The result of a search. Its sets are formed on first use, so only where they are needed.

    Attributes:
        features: (N, C) unit vectors.
        form_sets: Returns ``members`` and ``averaged``.
        stand_ins: If copies were dropped first, the row here that stands for each given row.
    """

    features: Tensor
    form_sets: Callable[[], _Sets]
    stand_ins: np.ndarray | slice = field(default_factory=lambda: slice(None))

    @property
    def members(self) -> sparse.csr_array:
        """(N, N), non-zero for the rows that encode each row."""
        return self._sets[0]

    @property
    def averaged(self) -> sparse.csr_array:
        """(N, N), 1 for the rows whose encodings are averaged into each row's."""
        return self._sets[1]

    @cached_property
    def _sets(self) -> _Sets:
        return self.form_sets()


def k_reciprocal(features: Tensor, k: int, half_k: int, k2: int, search: Search) -> Neighbourhoods:
    """Zhong et al.'s expanded k-reciprocal sets.

    Args:
        k: Neighbours among which reciprocal ones are sought, the row itself included.
        half_k: The same for the smaller sets that expand them.
        k2: Neighbours whose encodings are averaged.
    """
    nearest = search(features, max(k, half_k, k2))
    return Neighbourhoods(features, partial(_expanded_sets, nearest, k, half_k, k2))


def _expanded_sets(nearest: np.ndarray, k: int, half_k: int, k2: int) -> _Sets:
    count = len(nearest)
    others, half_others = (np.full(count, size - 1) for size in (k, half_k))
    halves = by_rows(partial(_reciprocal, nearest, half_others), count)
    half_sizes = np.diff(halves.indptr)

    def members(band: slice) -> sparse.csr_array:
        own = _reciprocal(nearest, others, band)
        shared = (own @ halves).multiply(own).tocsr()  # halves is symmetric
        shared.data = 3 * shared.data > 2 * half_sizes.take(shared.indices)
        shared.eliminate_zeros()
        return own + shared @ halves

    averaged = by_rows(lambda band: _indicator(nearest[band, :k2], count), count)
    return by_rows(members, count), averaged


def by_camera(
    features: Tensor, cameras: Tensor, k1: int, k2: int, search: Search
) -> Neighbourhoods:
    """CA-Jaccard's sets, sought within a row's camera and among the other cameras apart.

    Of k1, a sixth are sought within and two thirds outside; of k2, a third and the rest. At 30 and
    6 these are the paper's 5 and 20, and 2 and 4. Where the other cameras hold too small a share
    of the images for that, or only clear strangers, the surplus is sought within.
    """
    most_outside, k1_sought = round(2 * k1 / 3), round(2 * k1 / 3) + round(k1 / 6)
    outside = search(features, 1 + max(most_outside + 1, k2), cameras)
    within = outside[:, :1].repeat(max(k1_sought + 1, k2), axis=1)
    share = np.empty(len(features))
    for camera in cameras.unique():
        rows = (cameras == camera).nonzero()[:, 0].cpu().numpy()
        found = search(features[rows], within.shape[1])
        within[rows, : found.shape[1]] = rows[found]
        share[rows] = 1 - len(rows) / len(features)

    def form_sets() -> _Sets:
        near, far = (_similarities(features, nearest) for nearest in (within[:, :k2], outside))
        typical = np.maximum(near[:, -1:], far[:, :k2][:, -1:]).clip(min=0)
        plausible = (far >= _STRANGER * typical).sum(1)
        k1_outside, k2_outside = (
            np.minimum((share * sought).round().astype(int), plausible).clip(max=most)
            for sought, most in ((k1_sought, most_outside), (k2 - 1, k2 - max(k2 // 3, 1)))
        )
        k1_within, k2_within = k1_sought - k1_outside, k2 - 1 - k2_outside
        k1_outside += k1_outside > 0  # as the authors count

        def members(band: slice) -> sparse.csr_array:
            return _reciprocal(within, k1_within, band) + _reciprocal(outside, k1_outside, band)

        def averaged(band: slice) -> sparse.csr_array:
            sides = ((within, k2_within), (outside, k2_outside))
            firsts = [_first(nearest[band, :k2], counts[band]) for nearest, counts in sides]
            return _indicator(np.hstack(firsts), len(features))

        return by_rows(members, len(features)), by_rows(averaged, len(features))

    return Neighbourhoods(features, form_sets)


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
    found = dots(features, ends, nearest.flatten()).reshape(nearest.shape)
    return np.where(nearest == nearest[:, :1], -1, found)


def _first(nearest: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Keep each row itself and that many more."""
    return np.where(np.arange(nearest.shape[1]) <= counts[:, None], nearest, nearest[:, :1])


def _indicator(columns: np.ndarray, width: int) -> sparse.csr_array:
    ends = np.arange(0, columns.size + 1, columns.shape[1], dtype=np.int32)
    ones = np.ones(columns.size, np.int16)
    matrix = sparse.csr_array((ones, columns.flatten(), ends), (len(columns), width))
    matrix.sum_duplicates()
    matrix.data[:] = 1
    return matrix


def _reciprocal(nearest: np.ndarray, counts: np.ndarray, band: slice) -> sparse.csr_array:
    """Mark the rows that have each other among their first ``counts`` neighbours, or are one."""
    most = min(counts[band].max() + 1, nearest.shape[1])
    mutual = nearest[band, :most].copy()
    _keep_mutual(nearest, counts, band.start, mutual)
    return _indicator(mutual, len(nearest))


@compiled
def _keep_mutual(nearest: np.ndarray, counts: np.ndarray, start: int, band: np.ndarray) -> None:
    """Put the row itself in place of each other neighbour."""
    for i in range(start, start + len(band)):
        for place in range(band.shape[1]):
            j, is_mutual = nearest[i, place], False
            if place <= counts[i]:
                for back in range(min(counts[j] + 1, nearest.shape[1])):
                    is_mutual |= nearest[j, back] == i
            if not is_mutual:
                band[i - start, place] = i
