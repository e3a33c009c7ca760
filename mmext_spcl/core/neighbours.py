"""Exact nearest neighbours among unit vectors, in blocks."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from mmext.kernels import linear, uses_gpu_forms
from mmext.progress import with_progress
from mmext_spcl.core.blocks import row_blocks
from mmext_spcl.core.parallel import bands_of, compiled, in_parallel

Labels = Tensor | np.ndarray | Sequence[int]
Search = Callable[..., np.ndarray]
"""A function like ``nearest_neighbours``."""


def lowest_of_each(keys: np.ndarray, count: int, values: np.ndarray) -> np.ndarray:
    """Return the positions of the ``count`` lowest values of each key."""
    order = np.lexsort((values, keys))
    return order[np.arange(len(keys)) - keys[order].searchsorted(keys[order]) < count]


def unit_rows(features: Tensor, name: str = "features") -> Tensor:
    """Return (N, C) features as fp32 unit vectors, refusing rows that have no direction."""
    features = torch.as_tensor(features).detach().float()
    if features.ndim != 2 or not features.numel():
        raise ValueError(f"{name} must be a non-empty (N, C) matrix; got {tuple(features.shape)}.")
    norms = features.norm(dim=1, keepdim=True)
    bad = (~norms.isfinite() | (norms == 0)).flatten().nonzero()
    if len(bad):
        raise ValueError(
            f"{len(bad)} rows of {name} are zero or not finite, first row {bad[0].item()}."
        )
    return (features / norms).contiguous()


def one_per_row(values: Labels, features: Tensor, name: str) -> Tensor:
    values = torch.as_tensor(values, device=features.device)
    if values.shape != (len(features),):
        raise ValueError(f"{name} must have shape ({len(features)},); got {tuple(values.shape)}.")
    return values


def nearest_neighbours(
    features: Tensor, k: int, apart: Tensor | None = None, rows: range | None = None
) -> np.ndarray:
    """Return each unit row's min(k, N) nearest rows, itself first and in place of missing ones.

    Args:
        apart: (N,) labels. Other rows with a row's own label are passed over.
        rows: The rows to search for. Default: all.
    """
    k = min(k, len(features))
    with torch.autocast(features.device.type, enabled=False):
        if features.device.type == "cpu" and rows is None:
            return search_tiles(features, k, apart)
        return search_bands(features, k, apart, rows)


def search_bands(
    features: Tensor, k: int, apart: Tensor | None = None, rows: range | None = None
) -> np.ndarray:
    """The search for accelerators: a top-k over each band of the similarity matrix."""
    rows = range(len(features)) if rows is None else rows
    found = [features.new_empty((0, k), dtype=torch.int32)]
    for part in with_progress(row_blocks(len(rows), len(features)), "Neighbours"):
        band = slice(rows.start + part.start, rows.start + part.stop)
        similarity = features[band] @ features.T
        if apart is not None:
            similarity.masked_fill_(apart[band, None] == apart, -torch.inf)
        similarity[:, band].fill_diagonal_(torch.inf)
        scores, nearest = similarity.topk(k)
        found.append(nearest.where(scores > -torch.inf, nearest[:, :1]).int())
    return torch.cat(found).cpu().numpy()


def search_tiles(
    features: Tensor, k: int, apart: Tensor | None = None, side: int = 1024
) -> np.ndarray:
    """The search for CPUs. Each similarity above the diagonal serves its row and its column.

    Of equally near rows the earlier one wins.
    """
    count = len(features)
    index = np.arange(count, dtype=np.int32).repeat(k).reshape(count, k)
    scores = np.full((count, k), -np.inf, np.float32)
    scores[:, 0] = np.inf
    floors = scores[:, -1].copy()  # the score to beat, contiguous for the scan
    corners = [(a, b) for a in range(0, count, side) for b in range(a, count, side)]
    for top, left in with_progress(corners, "Neighbours"):
        band, span = slice(top, top + side), slice(left, left + side)
        tile = linear(features[band], features[span]).contiguous()
        if apart is not None:
            tile.masked_fill_(apart[band, None] == apart[span], -torch.inf)
        _scan_tile(tile.numpy(), top, left, scores, index, floors)
    return index


@compiled
def _scan_tile(
    tile: np.ndarray, top: int, left: int, scores: np.ndarray, index: np.ndarray, floors: np.ndarray
) -> None:
    words = np.zeros(tile.shape[1] // 8 + 1, np.uint64)
    matters = words.view(np.uint8)
    for r in range(len(tile)):
        i = top + r
        start = max(left, i + 1)
        run, column_floors, row_floor = tile[r, start - left :], floors[start:], floors[i]
        # Few scores matter. This branch-free pass is vectorised; its flags are read 8 at a time.
        for c in range(len(run)):
            matters[c] = (run[c] > row_floor) | (run[c] > column_floors[c])
        for word in range((len(run) + 7) // 8):
            if words[word]:
                for c in range(8 * word, min(8 * word + 8, len(run))):
                    j = start + c
                    if run[c] > floors[i]:
                        floors[i] = _insert(scores[i], index[i], run[c], j)
                    if run[c] > floors[j]:
                        floors[j] = _insert(scores[j], index[j], run[c], i)


@compiled
def _insert(scores: np.ndarray, index: np.ndarray, score: float, neighbour: int) -> float:
    """Put a neighbour into a list sorted best first, and return the list's new lowest score."""
    place = len(scores) - 1
    while place > 0 and scores[place - 1] < score:
        scores[place], index[place] = scores[place - 1], index[place - 1]
        place -= 1
    scores[place], index[place] = score, neighbour
    return scores[-1]


def dots(features: Tensor, ends: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Each row's dot products with its ``columns`` of a CSR pattern that has no empty row."""
    if uses_gpu_forms(features):
        return _gathered_dots(features, ends, columns)
    found, vectors = np.empty(len(columns), np.float32), features.numpy()
    # Rows that share neighbours come together, and find them cached.
    order = np.minimum.reduceat(columns, ends[:-1]).argsort()
    parts = [order[band] for band in bands_of(len(order), per_core=4)]
    list(in_parallel(partial(_fill_dots, vectors, ends, columns, found), parts))
    return found


def _gathered_dots(features: Tensor, ends: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """On the device, because copying the features from it would take longer than all the rest."""
    sizes, others = (torch.from_numpy(x).to(features.device) for x in (np.diff(ends), columns))
    rows = torch.repeat_interleave(sizes, output_size=len(columns))
    found = features.new_empty(len(columns))
    for part in row_blocks(len(columns), features.shape[1]):
        first, second = (features.index_select(0, index[part]) for index in (rows, others))
        torch.sum(first.mul_(second), 1, out=found[part])
    return found.cpu().numpy()


@partial(compiled, fastmath=True)
def _fill_dots(
    features: np.ndarray, ends: np.ndarray, columns: np.ndarray, found: np.ndarray, rows: np.ndarray
) -> None:
    for i in rows:
        for entry in range(ends[i], ends[i + 1]):
            first, second, total = features[i], features[columns[entry]], np.float32(0)
            for c in range(len(first)):
                total += first[c] * second[c]
            found[entry] = total
