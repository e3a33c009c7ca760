"""Rows that are the same up to noise, such as the frames of a still video, found in linear time."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from mmext_spcl.core.blocks import row_blocks
from mmext_spcl.core.neighbours import lowest_of_each

_TOLERANCE = 0.015
"""Copies lie within about this share of the features' extent, which is 2 at most."""
_SKETCH_WIDTH = 32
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
    rows = np.arange(len(features))
    _, firsts, sets, sizes = np.unique(
        _copy_sets(features), return_index=True, return_inverse=True, return_counts=True
    )
    views = sets
    if cameras is not None:
        views = sets * len(rows) + cameras.unique(return_inverse=True)[1].cpu().numpy()
    kept = np.sort(lowest_of_each(views, keep, rows))
    return Thinned(kept, kept.searchsorted(np.where(sizes[sets] >= least, firsts[sets], rows)))


def _copy_sets(features: Tensor) -> np.ndarray:
    """Give copies one number. In each cell of some grids, rows join a random one if it is near."""
    rng = np.random.default_rng(0)
    sketch = _sketch(features, rng)
    tolerance = max(_TOLERANCE * np.linalg.norm(sketch, axis=1).max(), 1e-6)
    rows = np.arange(len(sketch))
    leaders = rows.copy()
    for size in _CELLS:
        free = rng.permutation(rows[leaders == rows])
        side = size * tolerance / _SKETCH_WIDTH**0.5
        cells = np.floor(sketch[free] / side + rng.random(_SKETCH_WIDTH, np.float32))
        keys = cells.astype(np.int64) @ rng.integers(2**62, size=_SKETCH_WIDTH)
        _, chosen, cell_of = np.unique(keys, return_index=True, return_inverse=True)
        others = free[chosen[cell_of]]
        near = np.linalg.norm(sketch[free] - sketch[others], axis=1) <= tolerance
        leaders[free[near]] = others[near]
        leaders = leaders[leaders]
    return leaders


def _sketch(features: Tensor, rng: np.random.Generator) -> np.ndarray:
    """A random projection that roughly keeps distances, with the first row at the origin.

    It is computed in fp64, so that processes on different hardware drop the same rows.
    """
    planes = rng.normal(0, _SKETCH_WIDTH**-0.5, (features.shape[1], _SKETCH_WIDTH))
    bands = row_blocks(len(features), 16 * features.shape[1])
    sketch = np.concatenate([features[band].cpu().numpy() @ planes for band in bands])
    return (sketch - sketch[0]).astype(np.float32)
