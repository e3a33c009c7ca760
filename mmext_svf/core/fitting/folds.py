"""Dividing images into folds, with near-duplicates together and rare classes spread."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse.csgraph import connected_components
from torch import Tensor
from torch.nn import functional as F

FOLDS = 6

_PROBES = 24
# Frames a second apart reach the first. Different images of one texture stay below the last.
_THRESHOLDS = np.linspace(0.9, 0.96, 7)
_LARGEST_GROUP = 2 / 3


def likeness(features: Sequence[Tensor], foregrounds: Sequence[Tensor]) -> np.ndarray:
    """Return how well, up to 1, each image's patches are matched anywhere in each other image.

    The labelled objects must match too, so that a fixed camera does not make all images alike.

    Args:
        features: (h, w, C) unit vectors.
        foregrounds: (h, w), the share of each patch that the classes cover.
    """
    probes = []
    for vectors, foreground in zip(features, foregrounds, strict=True):
        for patches in (vectors.flatten(0, 1), vectors[foreground >= foreground.max() / 2]):
            probes.append(patches[np.linspace(0, len(patches) - 1, _PROBES).round().tolist()])
    matches = [F.linear(torch.cat(probes), x.flatten(0, 1)).amax(1) for x in features]
    one_way = torch.stack(matches).view(len(features), -1, 2, _PROBES).mean(3).amin(2)
    return (one_way + one_way.T).cpu().numpy() / 2


def near_duplicates(alike: np.ndarray) -> np.ndarray:
    """Number the groups of images that chains of ``likeness`` join.

    Where most images look alike, as under a microscope, the threshold rises until they part.
    """
    for threshold in _THRESHOLDS:
        _, groups = connected_components(alike > threshold, directed=False)
        if np.bincount(groups).max() <= _LARGEST_GROUP * len(groups):
            break
    return groups


def parts_look_alikes(alike: np.ndarray, groups: np.ndarray) -> bool:
    """Whether ``near_duplicates`` had to raise its threshold for these groups."""
    return bool((alike[groups[:, None] != groups] > _THRESHOLDS[0]).any())


def assign_folds(groups: np.ndarray, shows: np.ndarray) -> np.ndarray:
    """Return each image's fold, of at most ``FOLDS``. Negatives are spread like a class.

    Args:
        shows: (images, K), whether an image shows each class.
    """
    members = groups == np.arange(groups.max() + 1)[:, None]
    has, sizes = members @ np.column_stack([shows, ~shows.any(1)]), members.sum(1)
    rarity = np.where(has, has.sum(0), np.inf)
    held = np.zeros((min(FOLDS, len(sizes)), has.shape[1]), int)
    filled, folds = np.zeros(len(held), int), np.zeros(len(sizes), int)
    for group in np.lexsort((-sizes, rarity.min(1))):
        fold = np.lexsort((filled, held[:, rarity[group].argmin()]))[0]
        folds[group] = fold
        held[fold] += has[group]
        filled[fold] += sizes[group]
    return folds[groups]
