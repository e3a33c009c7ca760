"""Working on a sparse matrix with all cores, in bands of rows.

A row's result never depends on its band, so it is the same for any number of threads. SciPy's
sparse routines and our compiled loops release the GIL. Numba's own threads are not used, because
they can hang a data loader that forks afterwards.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from numba import njit
from scipy import sparse

from mmext.cores import host_cores, in_order

Item = TypeVar("Item")
Result = TypeVar("Result")

LEAST_ROWS = 1024
"""A smaller band is not worth a thread."""


def compiled(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a loop on its first use, to run without the GIL."""
    try:
        return njit(nogil=True, cache=True, **options)(function)
    except RuntimeError:  # neither the package nor the home folder can be written to
        return njit(nogil=True, **options)(function)


def bands_of(count: int, per_core: int = 1) -> list[slice]:
    """Split rows evenly. Work that is uneven needs several bands ``per_core``."""
    number = max(min(host_cores() * per_core, count // LEAST_ROWS), 1)
    return [slice(*ends) for ends in pairwise(count * i // number for i in range(number + 1))]


def in_parallel(function: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """``map`` on the whole host: while the first rank clusters, the others wait."""
    return in_order(function, items, host_cores()) if len(items) > 1 else map(function, items)


def by_rows(function: Callable[[slice], sparse.csr_array], count: int) -> sparse.csr_array:
    """Return the matrix of ``count`` rows of which ``function`` gives any band."""
    return stacked(list(in_parallel(function, bands_of(count))))


def stacked(parts: Sequence[sparse.csr_array]) -> sparse.csr_array:
    """``sparse.vstack``, with the copying shared among threads."""
    if len(parts) == 1:
        return parts[0]
    starts = np.cumsum([0, *(part.nnz for part in parts)])
    kind = np.int32 if starts[-1] < 2**31 else np.int64
    values, columns = np.empty(starts[-1], parts[0].dtype), np.empty(starts[-1], kind)

    def copy(i: int) -> np.ndarray:
        span = slice(starts[i], starts[i + 1])
        values[span], columns[span] = parts[i].data, parts[i].indices
        return parts[i].indptr[1:].astype(kind) + kind(starts[i])

    ends = np.concatenate([np.zeros(1, kind), *in_parallel(copy, range(len(parts)))])
    return sparse.csr_array((values, columns, ends), (len(ends) - 1, parts[0].shape[1]))
