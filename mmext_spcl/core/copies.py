"""Rows that are the same up to noise, such as the frames of a still video, found in linear time."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mmext.kernels import uses_gpu_forms
from mmext_spcl.core.blocks import row_blocks
from mmext_spcl.core.neighbours import lowest_of_each
from mmext_spcl.core.parallel import in_parallel

_TOLERANCE = 0.015
"""Copies lie within about this share of the features' extent, which is 2 at most."""
_SKETCH_WIDTH = 32
_HASHED_AT_ONCE = 2**13
_CELLS = (1e-3, 8, 16, 32, 64, 64, 64, 64)
"""Grid sizes, in tolerances. Fine grids keep strangers out, and coarse ones seldom part copies."""


class Thinned(NamedTuple):
    """
    Attributes:
        kept: The rows that remain, in order.
        stand_ins: (N,) each row's place in ``kept``, or that of the copy that stands for it.
    """

    kept: np.ndarray
    stand_ins: np.ndarray


def thin_copies(features: Tensor, least: int, keep: int, cameras: Tensor | None = None) -> Thinned:
    """Drop the copies among (N, C) unit rows that no search for ``keep`` neighbours would return.

    Args:
        least: In a set of this many copies or more, the first stands for all.
        keep: Copies that remain of each set, for each camera. No fewer than ``least``.
    """
    rows, leaders = np.arange(len(features)), _copy_sets(features)
    if np.bincount(leaders).max() < least:
        return Thinned(rows, rows)
    _, firsts, sets, sizes = np.unique(
        leaders, return_index=True, return_inverse=True, return_counts=True
    )
    views = sets
    if cameras is not None:
        views = sets * len(rows) + cameras.unique(return_inverse=True)[1].cpu().numpy()
    kept = np.sort(lowest_of_each(views, keep, rows))
    return Thinned(kept, kept.searchsorted(np.where(sizes[sets] >= least, firsts[sets], rows)))


def _copy_sets(features: Tensor) -> np.ndarray:
    """Give copies one number. In each cell of some grids, rows join a random one if it is near."""
    sketch = _sketch(features)
    tolerance = max(_TOLERANCE * np.einsum("ij,ij->i", sketch, sketch).max() ** 0.5, 1e-6)
    leaders = np.arange(len(sketch))
    for rows, cells in in_parallel(partial(_cell_mates, sketch, tolerance), range(len(_CELLS))):
        is_free = leaders[rows] == rows
        free = rows[is_free]
        _, chosen, cell_of = np.unique(cells[is_free], return_index=True, return_inverse=True)
        others = free[chosen[cell_of]]
        near = np.linalg.norm(sketch[free] - sketch[others], axis=1) <= tolerance
        leaders[free[near]] = others[near]
        leaders = leaders[leaders]
    return leaders


def _cell_mates(sketch: np.ndarray, tolerance: float, grid: int) -> tuple[np.ndarray, np.ndarray]:
    """Return, in random order, the rows that share their cell of a grid, and those cells."""
    rng = np.random.default_rng(1 + grid)
    side = _CELLS[grid] * tolerance / _SKETCH_WIDTH**0.5
    shift, factors = rng.random(_SKETCH_WIDTH, np.float32), rng.integers(2**62, size=_SKETCH_WIDTH)
    parts = np.split(sketch, range(_HASHED_AT_ONCE, len(sketch), _HASHED_AT_ONCE))
    keys = np.concatenate([np.floor(x / side + shift).astype(np.int64) @ factors for x in parts])
    _, cells, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    rows = rng.permutation(np.flatnonzero(sizes[cells] > 1))
    return rows, cells[rows]


def _sketch(features: Tensor) -> np.ndarray:
    """A random projection that roughly keeps distances, with the first row at the origin.

    It is computed in fp64, so that processes on different hardware drop the same rows.
    """
    shape = (features.shape[1], _SKETCH_WIDTH)
    planes = np.random.default_rng(0).normal(0, _SKETCH_WIDTH**-0.5, shape)
    bands = row_blocks(len(features), 16 * features.shape[1])
    if uses_gpu_forms(features) and not features.is_mps:  # Apple's GPUs have no fp64
        on_device = torch.from_numpy(planes).to(features.device)
        sketch = torch.cat([features[band].double() @ on_device for band in bands]).cpu().numpy()
    else:
        sketch = np.concatenate([features[band].cpu().numpy() @ planes for band in bands])
    return (sketch - sketch[0]).astype(np.float32)
