"""Choosing the clustering's settings from the features."""

import math
from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from mmext_spcl.core.blocks import row_blocks
from mmext_spcl.core.clustering import Clustering, PseudoLabels
from mmext_spcl.core.neighbours import Labels, one_per_row
from mmext_spcl.core.reciprocal import Neighbourhoods, centred

AUTO = "auto"
_EPS = 0.5
_WIDER = (0, 0.05, 0.1)  # what eps="auto" may add
_MOST_ASKED = 2000  # rows whose neighbours are looked at
_COMPARED = 3  # later gaps, above which a gap must stand out
_CLEAR_STEP = 1.25


def fitted_clustering(
    given: Mapping[str, Any],
    features: Tensor,
    cameras: Labels | None = None,
    most_k1: int = Clustering.k1,
) -> Clustering:
    """Return the ``given`` settings, with a ``k1`` that is absent or ``auto`` taken from the data.

    It is the number of rows in an identity, if the features show one. Otherwise it is the paper's,
    or less for few rows. ``k2`` and ``min_samples`` follow it, unless they are given.

    Args:
        given: ``Clustering``'s arguments. Other keys are passed over.
        features: (N, C) unit vectors, best whitened.
        most_k1: The largest ``k1`` to choose.
    """
    options = stated_options(given)
    if "k1" in options:
        return Clustering(**options)
    cameras = None if cameras is None else one_per_row(cameras, features, "cameras")
    usual = max(round(math.sqrt(2 * len(features))), 2)
    k1 = min(identity_size(features, cameras) or usual, most_k1)
    chosen = _following(k1)
    if options.get("k2", chosen["k2"]) < 3:  # the one row averaged in may always be from its camera
        options["camera_aware"] = False
    return Clustering(**chosen | options)


def narrowed(clustering: Clustering) -> Clustering:
    """Halve ``k1``, and lower ``k2`` and ``min_samples`` to suit it."""
    chosen = _following(clustering.k1 // 2)
    lowered: dict[str, Any] = {k: min(v, getattr(clustering, k)) for k, v in chosen.items()}
    return replace(clustering, **lowered)


def _following(k1: int) -> dict[str, Any]:
    k2 = min(max(round(k1 / 3), 2), Clustering.k2, k1)
    return dict(k1=k1, k2=k2, min_samples=2 + (k1 >= 12) + (k1 >= 20))


def widened(
    clustering: Clustering, neighbourhoods: Neighbourhoods, alpha: float | None = None
) -> tuple[float, PseudoLabels]:
    """Return an ``auto`` eps and its labels. It widens until two thirds of the rows are grouped."""
    for eps in (round(clustering.eps + step, 6) for step in _WIDER):
        (result,) = clustering.labels(neighbourhoods, [eps], alpha)
        if not has_many_outliers(result.labels):
            break
    return eps, result


def has_many_outliers(labels: Tensor) -> bool:
    """Whether over a third of the rows are alone in their groups."""
    return bool(3 * (labels.bincount() == 1).sum() > len(labels))


def stated_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return ``Clustering``'s arguments among ``given``, without those left to the data."""
    options = {field.name: given[field.name] for field in fields(Clustering) if field.name in given}
    if options.get("k1") == AUTO:
        del options["k1"]
    if options.get("eps") == AUTO:
        options["eps"] = _EPS
    return options


def identity_size(features: Tensor, cameras: Tensor | None = None) -> int | None:
    """Return how many of (N, C) unit rows an identity has, if up to 30 and plain to see.

    It shows best across cameras, where no row has near copies.
    """
    features = F.normalize(features.float())
    if cameras is not None and len(counts := cameras.unique(return_counts=True)[1]) > 1:
        features = centred(features, cameras)
        if matches := _matches(features, cameras, len(features) - int(counts.max())):
            elsewhere = 1 - float((counts / len(features)).square().sum())
            return max(round(matches / elsewhere), matches + 1)
    alone = torch.arange(len(features), device=features.device)
    matches = _matches(features, alone, len(features) - 1)
    return matches and matches + 1


def _matches(features: Tensor, views: Tensor, fewest_others: int) -> int | None:
    """Return the rank after which a row's neighbours in other ``views`` clearly drop off.

    Among strangers, the gap between the k-th similarity and the next is about proportional to
    1 / k. After the last image of a row's own identity, the gap is wider than that.
    """
    if (ranks := min(Clustering.k1 + _COMPARED, fewest_others)) < 3:
        return None
    every = -(-len(features) // _MOST_ASKED)
    asked, own = features[::every], views[::every, None]
    nearest = [
        (asked[band] @ features.T).masked_fill_(own[band] == views, -1).topk(ranks).values
        for band in row_blocks(len(asked), len(features))
    ]
    gaps = -torch.cat(nearest).diff().cpu() * torch.arange(1, ranks)
    # A geometric mean, or a few copies of an image would pass for identities of two.
    typical = (gaps + 0.1 * gaps.median() + 1e-4).log().mean(0)
    steps = [
        float(typical[k] - typical[k + 1 : k + 1 + _COMPARED].max())
        for k in range(max(len(typical) - _COMPARED, 1))
    ]
    chance = 4 / math.sqrt(len(asked))
    return steps.index(max(steps)) + 1 if max(steps) > max(math.log(_CLEAR_STEP), chance) else None
