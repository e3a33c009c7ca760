"""The k-reciprocal Jaccard distance, on sparse matrices. Nothing here is N x N."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numba import njit
from scipy import sparse

from mmext_spcl.core.neighbours import dots, row_blocks, with_progress
from mmext_spcl.core.reciprocal import Neighbourhoods

_MARGIN = 0.15  # the overlap that a pair must show in the index; it affects speed alone
_Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]


class Encoding:
    """Each row as a distribution over its neighbours.

    Args:
        radius: The largest distance that will be asked for.
        scales: (N,) divisors of each row's squared distances. Default: 1.
    """

    def __init__(
        self, neighbourhoods: Neighbourhoods, radius: float, scales: np.ndarray | None = None
    ) -> None:
        features, members, averaged = neighbourhoods
        members = members.astype(np.float32)
        sizes = np.diff(members.indptr)
        distances = 2 - 2 * dots(features.cpu().numpy(), members.indptr, members.indices)
        weights = np.exp(-distances if scales is None else -distances / np.repeat(scales, sizes))
        members.data = weights / np.repeat(np.add.reduceat(weights, members.indptr[:-1]), sizes)

        averaged = averaged.astype(np.float32)
        counts = np.diff(averaged.indptr)
        averaged.data /= np.repeat(counts, counts)
        self._radius = radius
        self._build_index(averaged @ members)

    def _build_index(self, rows: sparse.csr_array) -> None:
        """Index each row's rarest keys, leaving out a tail too light to bring a pair in range.

        With one order of keys for all rows, two rows overlap by at most what their indexed parts
        share plus one tail. So few pairs need a full comparison, and none in range is missed.
        """
        rarest_first = np.bincount(rows.indices, minlength=rows.shape[1]).argsort(kind="stable")
        rows.indices = rarest_first.argsort().astype(rows.indices.dtype)[rows.indices]
        rows.has_sorted_indices = False
        rows.sort_indices()  # also makes d(i, j) and d(j, i) add in the same order
        least_overlap = 2 * (1 - self._radius) / (2 - self._radius)
        self._tail = max(least_overlap - _MARGIN, 0.0)
        heads = rows.copy()
        _clear_tails(heads.indptr, heads.data, self._tail)
        heads.eliminate_zeros()
        self._rows, self._heads, self._index = map(_arrays, (rows, heads, heads.tocsc()))

    def distances(self, rows: slice) -> sparse.csr_array:
        """Return the distances of ``rows`` to all rows that overlap them, up to the radius.

        A stored zero is a distance. Rows that do not overlap are at distance 1.
        """
        shape = (rows.stop - rows.start, len(self._rows[0]) - 1)
        # Untouched pages cost no memory.
        values, columns = (np.empty(shape[0] * shape[1], kind) for kind in (np.float32, np.int32))
        matrices = (self._rows, self._heads, self._index)
        ends = _overlap(
            *matrices, rows.start, rows.stop, self._radius, self._tail > 0, values, columns
        )
        return sparse.csr_array(
            (values[: ends[-1]].copy(), columns[: ends[-1]].copy(), ends), shape
        )


def jaccard_graph(neighbourhoods: Neighbourhoods, radius: float) -> sparse.csr_array:
    """Return the distance of every pair of rows that lies within ``radius``."""
    encoding, count = Encoding(neighbourhoods, radius), len(neighbourhoods.features)
    bands = row_blocks(count, count)
    with ThreadPoolExecutor(min(torch.get_num_threads(), 8)) as pool:  # each reserves a block
        parts = pool.map(encoding.distances, bands)
        return sparse.vstack([next(parts) for _ in with_progress(bands, "Jaccard distance")], "csr")


def _arrays(matrix: sparse.csr_array | sparse.csc_array) -> _Arrays:
    """Unsigned indices spare the compiled loops a check for negative ones."""
    return matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32), matrix.data


@njit(cache=True)
def _clear_tails(ends: np.ndarray, weights: np.ndarray, tail: float) -> None:
    for i in range(len(ends) - 1):
        cleared = 0.0
        for entry in range(ends[i + 1] - 1, ends[i] - 1, -1):
            cleared += weights[entry]
            if cleared > tail:
                break
            weights[entry] = 0


@njit(cache=True, nogil=True)
def _overlap(
    rows: _Arrays,
    heads: _Arrays,
    index: _Arrays,
    start: int,
    stop: int,
    radius: float,
    has_tails: bool,
    values: np.ndarray,
    columns: np.ndarray,
) -> np.ndarray:
    """Sum min(V_i, V_j) for the pairs that the index finds; fill CSR arrays, return their ends."""
    row_ends, row_keys, row_weights = rows
    head_ends, head_keys, head_weights = heads
    key_ends, key_rows, key_weights = index
    shared, own = np.zeros((2, len(row_ends) - 1), np.float32)
    touched = np.empty(len(shared) + 1, np.uint32)
    ends = np.zeros(stop - start + 1, np.int32)
    kept = 0
    for i in range(start, stop):
        count = np.uint64(0)
        for entry in range(head_ends[i], head_ends[i + 1]):
            key, weight = head_keys[entry], head_weights[entry]
            for other in range(key_ends[key], key_ends[key + 1]):
                j = key_rows[other]
                touched[count] = j
                count += np.uint64(shared[j] == 0)
                shared[j] += min(weight, key_weights[other])
        own_keys = row_keys[row_ends[i] : row_ends[i + 1]]
        own[own_keys] = row_weights[row_ends[i] : row_ends[i + 1]]
        for j in touched[:count]:
            overlap, shared[j] = shared[j], 0
            if has_tails:
                if overlap < _MARGIN - 1e-4:
                    continue
                overlap = np.float32(0)
                for entry in range(row_ends[j], row_ends[j + 1]):
                    overlap += min(own[row_keys[entry]], row_weights[entry])
            distance = max(1 - overlap / (2 - overlap), 0)
            if distance <= radius:
                values[kept], columns[kept] = distance, j
                kept += 1
        own[own_keys] = 0
        ends[i - start + 1] = kept
    return ends
