"""The k-reciprocal Jaccard distance, on sparse matrices. Nothing here is N x N."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numba import njit
from scipy import sparse

from mmext_spcl.core.blocks import row_blocks
from mmext_spcl.core.neighbours import dots, lowest_of_each, with_progress
from mmext_spcl.core.reciprocal import Neighbourhoods

_MARGIN = 0.15  # the overlap that a pair must show in the index; it affects speed alone
_Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]


def encode(neighbourhoods: Neighbourhoods, scales: np.ndarray | None = None) -> sparse.csr_array:
    """Return each row as a distribution over keys: its neighbours, numbered rarest first.

    Args:
        scales: (N,) divisors of each row's squared distances. Default: 1.
    """
    members = neighbourhoods.members.astype(np.float32)
    sizes = np.diff(members.indptr)
    distances = 2 - 2 * dots(neighbourhoods.features.cpu().numpy(), members.indptr, members.indices)
    weights = np.exp(-distances if scales is None else -distances / np.repeat(scales, sizes))
    members.data = weights / np.repeat(np.add.reduceat(weights, members.indptr[:-1]), sizes)

    averaged = neighbourhoods.averaged.astype(np.float32)
    counts = np.diff(averaged.indptr)
    averaged.data /= np.repeat(counts, counts)
    rows = averaged @ members
    rarest_first = np.bincount(rows.indices, minlength=rows.shape[1]).argsort(kind="stable")
    rows.indices = rarest_first.argsort().astype(rows.indices.dtype)[rows.indices]
    rows.has_sorted_indices = False
    rows.sort_indices()  # also makes d(i, j) and d(j, i) add in the same order
    return rows


def pair_distances(encodings: sparse.csr_array, pairs: sparse.csr_array) -> sparse.csr_array:
    """Return the distances at the stored entries of ``pairs``."""
    found = _compare(_arrays(encodings), pairs.indptr, pairs.indices)
    return sparse.csr_array((found, pairs.indices, pairs.indptr), pairs.shape)


class Index:
    """Finds the encodings within ``radius`` of each other.

    It holds each row's rarest keys, leaving out a tail too light to bring a pair in range. With one
    order of keys for all rows, two rows overlap by at most what their indexed parts share plus one
    tail. So few pairs need a full comparison, and none in range is missed.
    """

    def __init__(self, encodings: sparse.csr_array, radius: float) -> None:
        self._radius = radius
        least_overlap = 2 * (1 - radius) / (2 - radius)
        self._tail = max(least_overlap - _MARGIN, 0.0)
        heads = encodings.copy()
        _clear_tails(heads.indptr, heads.data, self._tail)
        heads.eliminate_zeros()
        self._rows, self._heads, self._index = map(_arrays, (encodings, heads, heads.tocsc()))

    def distances(self, rows: np.ndarray, starts: np.ndarray) -> sparse.csr_array:
        """Return the distances of ``rows`` to the rows that overlap them, up to the radius.

        A stored zero is a distance. Rows that do not overlap are at distance 1.

        Args:
            starts: For each of ``rows``, the first row to compare it with.
        """
        shape = (len(rows), len(self._rows[0]) - 1)
        # Untouched pages cost no memory.
        values, columns = (np.empty(shape[0] * shape[1], kind) for kind in (np.float32, np.int32))
        matrices = (self._rows, self._heads, self._index)
        ends = _overlap(*matrices, rows, starts, self._radius, self._tail > 0, values, columns)
        return sparse.csr_array(
            (values[: ends[-1]].copy(), columns[: ends[-1]].copy(), ends), shape
        )


def jaccard_graph(
    encodings: sparse.csr_array,
    radius: float,
    known: sparse.csr_array,
    groups: np.ndarray,
    most: int,
) -> sparse.csr_array:
    """Return the symmetric distances up to ``radius`` between rows of different groups.

    Args:
        known: Symmetric distances to add to the result.
        groups: (N,) numbers. Within a group nothing is compared, however large it is.
        most: A row is paired with this many rows of a larger group, the nearest.
    """
    count, sizes = len(groups), np.bincount(groups)[groups]
    order = np.lexsort((groups, sizes))  # each row is compared with the groups after its own
    places = sizes[order] * count + groups[order]
    rows, later = np.arange(count), places.searchsorted(places, "right")
    index, bands = Index(encodings[order], radius), row_blocks(count, count)

    def pairs_of(band: slice) -> tuple[np.ndarray, np.ndarray]:
        near = index.distances(rows[band], later[band]).tocoo()
        first, second = order[band][near.row], order[near.col]
        kept = lowest_of_each(first * count + groups[second], most, near.data)
        first, second, distances = first[kept], second[kept], near.data[kept]
        return np.r_[first * count + second, second * count + first], np.r_[distances, distances]

    given = known.tocoo()
    found = [(given.row.astype(np.int64) * count + given.col, given.data)]
    with ThreadPoolExecutor(min(torch.get_num_threads(), 8)) as pool:  # each reserves a block
        parts = pool.map(pairs_of, bands)
        found += [next(parts) for _ in with_progress(bands, "Jaccard distance")]
    pairs, distances = map(np.concatenate, zip(*found, strict=True))
    pairs, once = np.unique(pairs, return_index=True)
    return sparse.csr_array((distances[once], np.divmod(pairs, count)), known.shape)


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


@njit(cache=True, inline="always")
def _shared_weight(own: np.ndarray, rows: _Arrays, j: int) -> np.float32:
    """Sum min(V_i, V_j), with V_i as a dense vector."""
    ends, keys, weights = rows
    overlap = np.float32(0)
    for entry in range(ends[j], ends[j + 1]):
        overlap += min(own[keys[entry]], weights[entry])
    return overlap


@njit(cache=True, inline="always")
def _distance(overlap: np.float32) -> float:
    return max(float(1 - overlap / (2 - overlap)), 0.0)


@njit(cache=True)
def _compare(rows: _Arrays, ends: np.ndarray, columns: np.ndarray) -> np.ndarray:
    row_ends, row_keys, row_weights = rows
    own, found = np.zeros(len(ends) - 1, np.float32), np.empty(len(columns), np.float32)
    for i in range(len(own)):
        own_keys = row_keys[row_ends[i] : row_ends[i + 1]]
        own[own_keys] = row_weights[row_ends[i] : row_ends[i + 1]]
        for entry in range(ends[i], ends[i + 1]):
            found[entry] = _distance(_shared_weight(own, rows, columns[entry]))
        own[own_keys] = 0
    return found


@njit(cache=True, nogil=True)
def _overlap(
    rows: _Arrays,
    heads: _Arrays,
    index: _Arrays,
    asked: np.ndarray,
    starts: np.ndarray,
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
    ends = np.zeros(len(asked) + 1, np.int32)
    kept = 0
    for place, i in enumerate(asked):
        count = np.uint64(0)
        for entry in range(head_ends[i], head_ends[i + 1]):
            key, weight = head_keys[entry], head_weights[entry]
            holders = key_rows[key_ends[key] : key_ends[key + 1]]
            passed = np.uint64(np.searchsorted(holders, starts[place]))
            for other in range(key_ends[key] + passed, key_ends[key + 1]):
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
                overlap = _shared_weight(own, rows, j)
            distance = _distance(overlap)
            if distance <= radius:
                values[kept], columns[kept] = distance, j
                kept += 1
        own[own_keys] = 0
        ends[place + 1] = kept
    return ends
