"""The k-reciprocal Jaccard distance, on sparse matrices. Nothing here is N x N."""

import numpy as np
from numba import njit
from scipy import sparse
from torch import Tensor

from mmext_spcl.core.neighbours import nearest_neighbours, row_blocks, with_progress

_MARGIN = 0.15  # the overlap that a pair must show in the index; it affects speed alone
_Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]


class Encoding:
    """Each row as a distribution over its expanded k-reciprocal neighbours.

    Args:
        features: (N, C) unit vectors.
        k: Neighbours among which reciprocal ones are sought, the row itself included.
        half_k: The same for the smaller sets that expand them.
        k2: Neighbours whose distributions are averaged.
        radius: The largest distance that will be asked for.
        scales: (N,) divisors of each row's squared distances. Default: 1.
        nearest: The result of ``nearest_neighbours``, if it is known.
    """

    def __init__(
        self,
        features: Tensor,
        k: int,
        half_k: int,
        k2: int,
        radius: float,
        scales: np.ndarray | None = None,
        nearest: np.ndarray | None = None,
    ) -> None:
        if nearest is None:
            nearest = nearest_neighbours(features, max(k, half_k, k2))
        own, halves = _reciprocal(nearest[:, :k]), _reciprocal(nearest[:, :half_k])
        shared = (own @ halves.T).multiply(own).tocsr()
        shared.data = 3 * shared.data > 2 * np.diff(halves.indptr)[shared.indices]
        members = (own + shared @ halves).astype(np.float32)

        sizes = np.diff(members.indptr)
        distances = 2 - 2 * _dots(features.cpu().numpy(), members.indptr, members.indices)
        weights = np.exp(-distances if scales is None else -distances / np.repeat(scales, sizes))
        members.data = weights / np.repeat(np.add.reduceat(weights, members.indptr[:-1]), sizes)

        averaged = nearest[:, :k2]
        rows = _indicator(averaged, np.float32) @ members
        rows.data /= averaged.shape[1]
        self._radius = radius
        self._build_index(rows)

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


def jaccard_graph(
    features: Tensor, radius: float, k1: int = 30, k2: int = 6, nearest: np.ndarray | None = None
) -> sparse.csr_array:
    """Return SpCL's distance for every pair of unit rows that lies within ``radius``."""
    # The authors' code takes k1 neighbours where the re-ranking paper takes k1 + 1.
    encoding = Encoding(features, k1, min(round(k1 / 2) + 1, k1), k2, radius, nearest=nearest)
    bands = with_progress(row_blocks(len(features), len(features)), "Jaccard distance")
    return sparse.vstack([encoding.distances(band) for band in bands], "csr")


def _arrays(matrix: sparse.csr_array | sparse.csc_array) -> _Arrays:
    """Unsigned indices spare the compiled loops a check for negative ones."""
    return matrix.indptr.astype(np.uint64), matrix.indices.astype(np.uint32), matrix.data


def _indicator(columns: np.ndarray, dtype: type) -> sparse.csr_array:
    count, k = columns.shape
    ends = np.arange(0, columns.size + 1, k, dtype=np.int32)
    return sparse.csr_array((np.ones(columns.size, dtype), columns.flatten(), ends), (count, count))


def _reciprocal(nearest: np.ndarray) -> sparse.csr_array:
    forward = _indicator(nearest, np.int16)
    return forward.multiply(forward.T).tocsr()


@njit(cache=True, fastmath=True)
def _dots(features: np.ndarray, ends: np.ndarray, columns: np.ndarray) -> np.ndarray:
    dots = np.empty(len(columns), np.float32)
    for i in range(len(features)):
        for entry in range(ends[i], ends[i + 1]):
            first, second, total = features[i], features[columns[entry]], np.float32(0)
            for c in range(len(first)):
                total += first[c] * second[c]
            dots[entry] = total
    return dots


@njit(cache=True)
def _clear_tails(ends: np.ndarray, weights: np.ndarray, tail: float) -> None:
    for i in range(len(ends) - 1):
        cleared = 0.0
        for entry in range(ends[i + 1] - 1, ends[i] - 1, -1):
            cleared += weights[entry]
            if cleared > tail:
                break
            weights[entry] = 0


@njit(cache=True)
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
