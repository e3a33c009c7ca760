"""DBSCAN on a sparse graph of distances."""

import numpy as np
from scipy import sparse

from mmext_spcl.core.parallel import compiled


def dbscan(
    graph: sparse.csr_array, eps: float, min_samples: int = 4, borders: bool = True
) -> np.ndarray:
    """Return scikit-learn's labels, -1 for noise, without its Python loop over the rows.

    Args:
        graph: Symmetric distances, each row's to itself included.
        borders: Let rows that are no core points join a cluster that reaches them.
    """
    return _flood(graph.indptr, graph.indices, graph.data <= eps, min_samples, borders)


@compiled
def _flood(
    ends: np.ndarray, columns: np.ndarray, is_near: np.ndarray, min_samples: int, borders: bool
) -> np.ndarray:
    count = len(ends) - 1
    is_core, labels = np.empty(count, np.bool_), np.empty(count, np.int64)
    for i in range(count):
        near = 0
        for entry in range(ends[i], ends[i + 1]):
            near += is_near[entry]
        is_core[i], labels[i] = near >= min_samples, -1
    stack, cluster = np.empty(count, np.int64), 0
    for first in range(count):
        if labels[first] >= 0 or not is_core[first]:
            continue
        labels[first], stack[0], height = cluster, first, 1
        while height:
            height -= 1
            i = stack[height]
            for entry in range(ends[i], ends[i + 1]):
                j = columns[entry]
                if is_near[entry] and labels[j] < 0 and (borders or is_core[j]):
                    labels[j] = cluster
                    if is_core[j]:
                        stack[height] = j
                        height += 1
        cluster += 1
    return labels
