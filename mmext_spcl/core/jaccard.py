"""The k-reciprocal Jaccard distance, on sparse matrices. Nothing here is N x N."""

import numpy as np
from numba import njit
from scipy import sparse
from torch import Tensor

from mmext_spcl.core.neighbours import nearest_neighbours, row_blocks, with_progress


class Encoding:
    """Each row as a distribution over its expanded k-reciprocal neighbours.

    Args:
        features: (N, C) unit vectors.
        k: Neighbours among which reciprocal ones are sought, the row itself included.
        half_k: The same for the smaller sets that expand them.
        k2: Neighbours whose distributions are averaged.
        scales: (N,) divisors of each row's squared distances. Default: 1.
    """

    def __init__(
        self, features: Tensor, k: int, half_k: int, k2: int, scales: np.ndarray | None = None
    ) -> None:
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
        self._rows = _indicator(averaged, np.float32) @ members
        self._rows.data /= averaged.shape[1]
        self._rows.sort_indices()  # so that d(i, j) and d(j, i) add in the same order
        self._columns = self._rows.tocsc()

    def distances(self, rows: slice, radius: float) -> sparse.csr_array:
        """Return the distances of ``rows`` to all rows that overlap them, up to ``radius``.

        A stored zero is a distance. Rows that do not overlap are at distance 1.
        """
        by_row, by_column = (
            (matrix.indptr, matrix.indices, matrix.data) for matrix in (self._rows, self._columns)
        )
        shape = (rows.stop - rows.start, self._rows.shape[0])
        # Untouched pages cost no memory.
        values, columns = (np.empty(shape[0] * shape[1], kind) for kind in (np.float32, np.int32))
        ends = _overlap(*by_row, *by_column, rows.start, rows.stop, radius, values, columns)
        return sparse.csr_array(
            (values[: ends[-1]].copy(), columns[: ends[-1]].copy(), ends), shape
        )


def jaccard_graph(features: Tensor, radius: float, k1: int = 30, k2: int = 6) -> sparse.csr_array:
    """Return SpCL's distance for every pair of unit rows that lies within ``radius``."""
    # The authors' code takes k1 neighbours where the re-ranking paper takes k1 + 1.
    encoding = Encoding(features, k1, min(round(k1 / 2) + 1, k1), k2)
    bands = with_progress(row_blocks(len(features), len(features)), "Jaccard distance")
    return sparse.vstack([encoding.distances(band, radius) for band in bands], "csr")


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
def _overlap(
    row_ends: np.ndarray,
    row_keys: np.ndarray,
    row_weights: np.ndarray,
    key_ends: np.ndarray,
    key_rows: np.ndarray,
    key_weights: np.ndarray,
    start: int,
    stop: int,
    radius: float,
    values: np.ndarray,
    columns: np.ndarray,
) -> np.ndarray:
    """Sum min(V_i, V_j) through the inverted index; fill CSR arrays and return their row ends."""
    shared = np.zeros(len(row_ends) - 1, np.float32)
    touched = np.empty(len(shared) + 1, np.int32)
    ends = np.zeros(stop - start + 1, np.int32)
    kept = 0
    for i in range(start, stop):
        count = 0
        for entry in range(row_ends[i], row_ends[i + 1]):
            key, weight = row_keys[entry], row_weights[entry]
            for other in range(key_ends[key], key_ends[key + 1]):
                j = key_rows[other]
                touched[count] = j
                count += shared[j] == 0
                shared[j] += min(weight, key_weights[other])
        for j in touched[:count]:
            distance = max(1 - shared[j] / (2 - shared[j]), 0)
            if distance <= radius:
                values[kept], columns[kept] = distance, j
                kept += 1
            shared[j] = 0
        ends[i - start + 1] = kept
    return ends
