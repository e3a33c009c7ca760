"""The k-reciprocal Jaccard distance, on sparse matrices. Nothing here is N x N."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from mmext.progress import with_progress
from mmext_spcl.core.neighbours import dots, lowest_of_each
from mmext_spcl.core.parallel import bands_of, by_rows, compiled, in_parallel, stacked
from mmext_spcl.core.reciprocal import Neighbourhoods

_PIECE = 2**16  # distances that a thread holds before it thins them
_MARGIN = 0.15  # the overlap that a pair must show in the index; it affects speed alone
_Arrays = tuple[np.ndarray, np.ndarray, np.ndarray]


def encode(neighbourhoods: Neighbourhoods, scales: np.ndarray | None = None) -> sparse.csr_array:
    """Return each row as a distribution over keys: its neighbours, numbered rarest first.

    Args:
        scales: (N,) divisors of each row's squared distances. Default: 1.
    """
    members, count = neighbourhoods.members, len(neighbourhoods.features)
    similarities = dots(neighbourhoods.features, members.indptr, members.indices)

    def weighted(band: slice) -> sparse.csr_array:
        rows, sizes = members[band], np.diff(members.indptr[band.start : band.stop + 1])
        distances = 2 - 2 * similarities[members.indptr[band.start] : members.indptr[band.stop]]
        divisors = 1 if scales is None else np.repeat(scales[band], sizes)
        weights = np.exp(-distances / divisors)
        rows.data = weights / np.repeat(np.add.reduceat(weights, rows.indptr[:-1]), sizes)
        return rows

    return _rarest_first(_averages(neighbourhoods.averaged, by_rows(weighted, count)))


def _averages(averaged: sparse.csr_array, rows: sparse.csr_array) -> list[sparse.csr_array]:
    """Return, in bands, the mean of the ``rows`` that each row of ``averaged`` marks."""

    def means(band: slice) -> sparse.csr_array:
        shares = averaged[band]
        counts = np.diff(shares.indptr)
        shares.data = np.repeat(1 / counts.astype(np.float32), counts)
        return shares @ rows

    return list(in_parallel(means, bands_of(rows.shape[0])))


def _rarest_first(bands: list[sparse.csr_array]) -> sparse.csr_array:
    """Renumber the keys in place, and join the bands."""
    holders = sum(in_parallel(lambda x: np.bincount(x.indices, minlength=x.shape[1]), bands))
    numbers = np.empty(bands[0].shape[1], np.int32)
    numbers[np.argsort(holders, kind="stable")] = np.arange(len(numbers))

    def renumbered(rows: sparse.csr_array) -> sparse.csr_array:
        rows.indices[:] = numbers.take(rows.indices)
        rows.has_sorted_indices = False
        rows.sort_indices()  # also makes d(i, j) and d(j, i) add in the same order
        return rows

    return stacked(list(in_parallel(renumbered, bands)))


def pair_distances(encodings: sparse.csr_array, pairs: sparse.csr_array) -> sparse.csr_array:
    """Return the distances at the stored entries of ``pairs``."""
    found = np.empty(pairs.nnz, np.float32)
    compare = partial(_compare, _arrays(encodings), pairs.indptr, pairs.indices, found)
    list(in_parallel(lambda band: compare(band.start, band.stop), bands_of(pairs.shape[0], 4)))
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

        def without_tails(band: slice) -> sparse.csr_array:
            rows = encodings[band]
            _clear_tails(rows.indptr, rows.data, self._tail)
            rows.eliminate_zeros()
            return rows

        heads = by_rows(without_tails, encodings.shape[0])
        index = by_rows(lambda keys: heads[:, keys].T.tocsr(), encodings.shape[1])
        self._matrices = tuple(map(_arrays, (encodings, heads, index)))

    def distances(self, rows: np.ndarray, starts: np.ndarray) -> sparse.csr_array:
        """Return the distances of ``rows`` to the rows that overlap them, up to the radius.

        A stored zero is a distance. Rows that do not overlap are at distance 1.

        Args:
            starts: For each of ``rows``, the first row to compare it with.
        """
        return stacked([piece for _, piece in self.pieces(rows, starts)])

    def pieces(
        self, rows: np.ndarray, starts: np.ndarray
    ) -> Iterator[tuple[np.ndarray, sparse.csr_array]]:
        """Yield some of ``rows`` at a time with their ``distances``, in little memory."""
        count, has_tails = len(self._matrices[0][0]) - 1, self._tail > 0
        while len(rows):
            values, columns = (np.empty(count + _PIECE, kind) for kind in (np.float32, np.int32))
            ends = _overlap(*self._matrices, rows, starts, self._radius, has_tails, values, columns)
            done, filled = len(ends) - 1, slice(ends[-1])
            yield (
                rows[:done],
                sparse.csr_array((values[filled], columns[filled], ends), (done, count)),
            )
            rows, starts = rows[done:], starts[done:]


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
    places = sizes * count + groups
    order = places.argsort(kind="stable")  # each row is compared with the groups after its own
    later = places[order].searchsorted(places[order], "right")
    index = Index(by_rows(lambda band: encodings[order[band]], count), radius)
    known = known.sorted_indices()

    def pairs_of(band: slice) -> list[_Arrays]:
        found = []
        for rows, near in index.pieces(np.arange(band.start, band.stop), later[band]):
            first, second = order[rows].repeat(np.diff(near.indptr)), order[near.indices]
            kept = lowest_of_each(first * count + groups[second], most, near.data)
            kept = kept[_are_absent(known.indptr, known.indices, first[kept], second[kept])]
            found.append((first[kept], second[kept], near.data[kept]))
        return found

    bands = bands_of(count, per_core=8)
    parts = zip(in_parallel(pairs_of, bands), with_progress(bands, "Jaccard distance"), strict=True)
    pieces = [piece for part, _ in parts for piece in part]
    first, second, distances = map(np.concatenate, zip(*pieces, strict=True))
    given, kind = known.tocoo(), known.indices.dtype
    rows = np.concatenate([given.row, first, second], dtype=kind)
    columns = np.concatenate([given.col, second, first], dtype=kind)
    values = np.concatenate([given.data, distances, distances])
    return sparse.csr_array((values, (rows, columns)), known.shape)


def _arrays(matrix: sparse.csr_array) -> _Arrays:
    """Unsigned indices spare the compiled loops a check for negative ones."""
    keys = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
    return matrix.indptr.astype(np.uint64), keys, matrix.data


# NumPy's searchsorted and indexing by arrays would each take Numba a second to compile.
@partial(compiled, inline="always")
def _bisect(values: np.ndarray, low: Any, high: Any, wanted: int) -> int:
    """Return the first place from ``low`` to ``high`` whose value is not below ``wanted``."""
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if values[middle] < wanted else (low, middle)
    return low


@partial(compiled, inline="always")
def _spread(own: np.ndarray, rows: _Arrays, i: int, shown: bool) -> None:
    """Write a row into a dense vector or, if not ``shown``, clear it again."""
    ends, keys, weights = rows
    for entry in range(ends[i], ends[i + 1]):
        own[keys[entry]] = weights[entry] if shown else 0


@compiled
def _are_absent(
    ends: np.ndarray, columns: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Say for each pair whether a CSR pattern with sorted rows lacks it."""
    absent = np.empty(len(first), np.bool_)
    for pair in range(len(first)):
        start, stop = ends[first[pair]], ends[first[pair] + 1]
        place = _bisect(columns, np.int64(start), np.int64(stop), second[pair])
        absent[pair] = place == stop or columns[place] != second[pair]
    return absent


@compiled
def _clear_tails(ends: np.ndarray, weights: np.ndarray, tail: float) -> None:
    for i in range(len(ends) - 1):
        cleared = 0.0
        for entry in range(ends[i + 1] - 1, ends[i] - 1, -1):
            cleared += weights[entry]
            if cleared > tail:
                break
            weights[entry] = 0


@partial(compiled, inline="always")
def _shared_weight(own: np.ndarray, rows: _Arrays, j: int) -> np.float32:
    """Sum min(V_i, V_j), with V_i as a dense vector."""
    ends, keys, weights = rows
    overlap = np.float32(0)
    for entry in range(ends[j], ends[j + 1]):
        overlap += min(own[keys[entry]], weights[entry])
    return overlap


@partial(compiled, inline="always")
def _distance(overlap: np.float32) -> float:
    return max(float(1 - overlap / (2 - overlap)), 0.0)


@compiled
def _compare(
    rows: _Arrays, ends: np.ndarray, columns: np.ndarray, found: np.ndarray, start: int, stop: int
) -> None:
    own = np.zeros(len(ends) - 1, np.float32)
    for i in range(start, stop):
        _spread(own, rows, i, True)
        for entry in range(ends[i], ends[i + 1]):
            found[entry] = _distance(_shared_weight(own, rows, columns[entry]))
        _spread(own, rows, i, False)


@compiled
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
    """Sum min(V_i, V_j) for the pairs that the index finds; fill CSR arrays, return their ends.

    It stops at the first row for which the arrays might have no room.
    """
    head_ends, head_keys, head_weights = heads
    key_ends, key_rows, key_weights = index
    shared, own = np.zeros(len(head_ends) - 1, np.float32), np.zeros(len(head_ends) - 1, np.float32)
    touched = np.empty(len(shared) + 1, np.uint32)
    ends = np.empty(len(asked) + 1, np.int32)
    ends[0] = kept = 0
    for place, i in enumerate(asked):
        if kept + len(shared) > len(values):
            return ends[: place + 1]
        count = np.uint64(0)
        for entry in range(head_ends[i], head_ends[i + 1]):
            key, weight = head_keys[entry], head_weights[entry]
            start, stop = np.int64(key_ends[key]), np.int64(key_ends[key + 1])
            start = _bisect(key_rows, start, stop, starts[place])
            for other in range(np.uint64(start), np.uint64(stop)):
                j = key_rows[other]
                touched[count] = j
                count += np.uint64(shared[j] == 0)
                shared[j] += min(weight, key_weights[other])
        _spread(own, rows, i, True)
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
        _spread(own, rows, i, False)
        ends[place + 1] = kept
    return ends
