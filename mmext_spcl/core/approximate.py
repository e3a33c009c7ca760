"""Approximate nearest neighbours through faiss, for collections too large for the exact search."""

import math
from importlib.util import find_spec

import numpy as np
from torch import Tensor

from mmext.messages import StackError
from mmext.progress import with_progress
from mmext_spcl.core.neighbours import nearest_neighbours

_EXACT_BELOW = 10_000
_PROBED_LISTS = 16
_BAND = 2**16


def require_faiss() -> None:
    if find_spec("faiss") is None:
        raise StackError("approximate=True needs faiss. Run: pip install faiss-cpu")


def approximate_neighbours(
    features: Tensor, k: int, apart: Tensor | None = None, rows: range | None = None
) -> np.ndarray:
    """``nearest_neighbours`` from an inverted file on the CPU. Equal calls give equal results."""
    if len(features) < _EXACT_BELOW:
        return nearest_neighbours(features, k, apart, rows)
    import faiss

    x = features.cpu().numpy()
    lists = round(math.sqrt(len(x)))
    index = faiss.index_factory(x.shape[1], f"IVF{lists},Flat", faiss.METRIC_INNER_PRODUCT)
    index.cp.max_points_per_centroid = 64
    index.train(x)
    index.add(x)

    asked = np.arange(len(x)) if rows is None else np.arange(rows.start, rows.stop)
    labels = np.zeros(len(x), int) if apart is None else apart.cpu().numpy()
    nearest = asked.astype(np.int32).repeat(k).reshape(-1, k)
    for label in np.unique(labels[asked]):
        allowed = np.packbits(labels != label, bitorder="little")
        selector = None if apart is None else faiss.IDSelectorBitmap(allowed)
        options = faiss.SearchParametersIVF(nprobe=_PROBED_LISTS, sel=selector)
        places = np.flatnonzero(labels[asked] == label)
        for band in with_progress(np.split(places, range(_BAND, len(places), _BAND)), "Neighbours"):
            own = asked[band, None]
            found = index.search(x[asked[band]], k, params=options)[1]
            found = np.where(found < 0, own, found)
            others_first = np.argsort(found == own, axis=1, kind="stable")
            nearest[band, 1:] = np.take_along_axis(found, others_first[:, :-1], axis=1)
    return nearest
