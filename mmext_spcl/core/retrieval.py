"""Scores of a ranked search, computed in bands of queries."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from mmext.progress import with_progress
from mmext_spcl.core.blocks import row_blocks
from mmext_spcl.core.copies import thin_copies
from mmext_spcl.core.jaccard import Index, encode
from mmext_spcl.core.neighbours import (
    nearest_neighbours,
    one_per_row,
    unit_rows,
)
from mmext_spcl.core.reciprocal import k_reciprocal

_Column = Tensor | np.ndarray

JUNK = -1
"""The identity of gallery images that count neither as right nor as wrong."""


def evaluate_retrieval(
    query: Tensor,
    gallery: Tensor,
    query_ids: Tensor,
    gallery_ids: Tensor,
    query_cams: Tensor | None = None,
    gallery_cams: Tensor | None = None,
    *,
    rerank: bool = False,
) -> dict[str, float]:
    """Rank (G, C) gallery features for each of (Q, C) queries by cosine similarity, and score it.

    Gallery images with identity -1 are ignored. With cameras, so are those with the query's
    identity and camera. A wrong image that ties with a right one ranks ahead of it.

    Args:
        rerank: Apply k-reciprocal re-ranking first.

    Returns:
        ``mAP``, ``R1``, ``R5``, ``R10`` and ``mINP`` from 0 to 1, and ``skipped_queries``, the
        number that had no match left and do not count.

    Raises:
        ValueError: If no query has a match, or the inputs do not fit together.
    """
    query, gallery = unit_rows(query, "query"), unit_rows(gallery, "gallery")
    if query.shape[1] != gallery.shape[1]:
        raise ValueError(f"query has {query.shape[1]} channels and gallery {gallery.shape[1]}.")
    if (query_cams is None) != (gallery_cams is None):
        raise ValueError("Give cameras for both query and gallery, or for neither.")
    query_ids = one_per_row(query_ids, query, "query_ids")
    gallery_ids = one_per_row(gallery_ids, gallery, "gallery_ids")
    if query_cams is None or gallery_cams is None:
        query_cams, gallery_cams = torch.zeros_like(query_ids), torch.ones_like(gallery_ids)
    query_cams = one_per_row(query_cams, query, "query_cams")
    gallery_cams = one_per_row(gallery_cams, gallery, "gallery_cams")

    real = gallery_ids != JUNK
    if not real.all():  # removed outright, so that junk takes no part in re-ranking either
        gallery, gallery_ids, gallery_cams = gallery[real], gallery_ids[real], gallery_cams[real]
    valid = valid_queries(query_ids, gallery_ids, query_cams, gallery_cams)

    rows = []
    with torch.autocast(query.device.type, enabled=False):
        scores_of = _reranked(query, gallery) if rerank else lambda band: query[band] @ gallery.T
        for band in with_progress(row_blocks(len(query), len(gallery)), "Ranking"):
            if valid[band].any():
                same = query_ids[band, None] == gallery_ids
                ignored = same & (query_cams[band, None] == gallery_cams)
                scores = scores_of(band).masked_fill_(ignored, -torch.inf)
                rows.append(_score_band(scores, same & ~ignored)[valid[band]])
    precision, penalty, first = torch.cat(rows).T
    return {
        "mAP": precision.mean().item(),
        **{f"R{k}": (first <= k).double().mean().item() for k in (1, 5, 10)},
        "mINP": penalty.mean().item(),
        "skipped_queries": int((~valid).sum()),
    }


def valid_queries(
    query_ids: Tensor, gallery_ids: Tensor, query_cams: Tensor, gallery_cams: Tensor
) -> Tensor:
    """Mark the queries whose identity is in the gallery under another camera.

    Raises:
        ValueError: If there is none.
    """
    valid = have_matches(query_ids, gallery_ids, query_cams, gallery_cams)
    if valid.any():
        return torch.from_numpy(valid).to(query_ids.device)
    if {*query_ids.tolist()} & {*gallery_ids.tolist()}:
        raise ValueError(
            "No query can be scored: its only matches are itself or from its own camera, and "
            "those do not count. Add other views of each identity, or leave the cameras out."
        )
    raise ValueError("No query can be scored: none of their identities is in the gallery.")


def have_matches(
    query_ids: _Column, gallery_ids: _Column, query_cams: _Column, gallery_cams: _Column
) -> np.ndarray:
    """``valid_queries`` as an array, which may mark none."""
    cameras: dict[int, set[int]] = {}
    for identity, camera in zip(gallery_ids.tolist(), gallery_cams.tolist(), strict=True):
        cameras.setdefault(identity, set()).add(camera)
    queries = zip(query_ids.tolist(), query_cams.tolist(), strict=True)
    return np.array([bool(cameras.get(name, set()) - {camera}) for name, camera in queries], bool)


def _score_band(scores: Tensor, matches: Tensor) -> Tensor:
    """Return each query's AP, INP and first rank. Only the matches are sorted, not the gallery."""
    counts = matches.sum(1)
    most = int(counts.max())
    # Ascending, after -inf padding.
    levels = scores.masked_fill(~matches, -torch.inf).topk(most).values.flip(1)
    reached = torch.searchsorted(levels, scores, right=True)
    tally = reached.new_zeros(len(scores), most + 1)
    tally.scatter_add_(1, reached, reached.new_ones(1).expand_as(reached))
    ranks = tally[:, 1:].flip(1).cumsum(1).flip(1).double()  # images that score at least a level
    hits = most - torch.searchsorted(levels, levels)  # and the matches among them
    real = levels.isfinite()
    precision = (hits / ranks * real).sum(1) / counts
    return torch.stack([precision, counts / (ranks * real).amax(1), (ranks - hits)[:, -1] + 1], 1)


def _reranked(
    query: Tensor, gallery: Tensor, k1: int = 20, k2: int = 6, plain_share: float = 0.3
) -> Callable[[slice], Tensor]:
    """Zhong et al.'s re-ranking: Jaccard distance mixed with the scaled squared distance."""
    both = torch.cat([query, gallery])
    kept, stand_ins = thin_copies(both, k1 + 1, k1 + 1)
    both, asked = both[kept], stand_ins[: len(query)]
    columns, spread = np.unique(stand_ins[len(query) :], return_inverse=True)
    bands = with_progress(row_blocks(len(both), len(both)), "Distance scales")
    farthest = torch.cat([2 - 2 * (both[band] @ both.T).amin(1) for band in bands]).clamp(min=1e-6)
    neighbourhoods = k_reciprocal(both, k1 + 1, round(k1 / 2) + 1, k2, nearest_neighbours)
    index = Index(encode(neighbourhoods, farthest.cpu().numpy()), 1.0)

    def scores_of(band: slice) -> Tensor:
        near = index.distances(asked[band], np.full_like(asked[band], columns[0]))
        near.data -= np.float32(1)  # so that the absent pairs, at distance 1, are zeros
        jaccard = torch.from_numpy(near[:, columns].toarray().take(spread, 1)).to(query.device) + 1
        plain = (2 - 2 * query[band] @ gallery.T) / farthest[asked[band], None]
        return -torch.lerp(jaccard, plain, plain_share)

    return scores_of
