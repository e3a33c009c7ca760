"""What is known before clustering: which crops belong together, and which do not."""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional as F

from mmext_spcl.core.blocks import row_blocks

_NEIGHBOURS = 10  # through which the parts of a cluster that must be split are joined up again
_FEWEST_COMPLETE = 5  # units
_MOST_ASKED = 100  # units of an identity


class Constraints:
    """A tracklet is one subject, tracklets seen at once are not, and known identities are right.

    Args:
        tracklets: (N,) numbers, -1 for a crop that is in none.
        apart: Pairs of those numbers that cannot be one subject.
        identities: (N,) numbers, -1 where unknown. A tracklet's other crops take its usual one.

    Attributes:
        units: (N,) numbers from 0, shared by the crops that stay together. A tracklet is one unit,
            unless its crops have different identities.
        firsts: Each unit's first crop.
        identities: Each unit's.
    """

    def __init__(
        self,
        tracklets: np.ndarray,
        apart: Iterable[tuple[int, int]] = (),
        identities: np.ndarray | None = None,
    ) -> None:
        tracklets = np.asarray(tracklets)
        known = _spread(identities, tracklets)
        alone = np.where(tracklets < 0, np.arange(len(tracklets)), -1)
        _, self.firsts, units = np.unique(
            np.stack([alone, tracklets, known], 1), return_index=True, return_inverse=True, axis=0
        )
        self.units, self.identities = units.reshape(-1), known[self.firsts]
        units_of = defaultdict(list)
        for unit, tracklet in enumerate(tracklets[self.firsts].tolist()):
            units_of[tracklet].append(unit)
        self._apart: dict[int, set[int]] = defaultdict(set)
        for pair in apart:
            for one, other in (pair, pair[::-1]):
                for unit in units_of[int(one)]:
                    self._apart[unit].update(units_of[int(other)])

    def pooled(self, features: Tensor) -> Tensor:
        """Return each unit's normalised mean of (N, C) features."""
        count = len(self.units)
        if len(self.firsts) == count:
            return features[self.firsts]
        members = sparse.csr_array((np.ones(count, np.float32), (self.units, np.arange(count))))
        return F.normalize(torch.from_numpy(members @ features.cpu().numpy())).to(features.device)

    def enforce(self, labels: np.ndarray, features: Tensor) -> np.ndarray:
        """Return (N,) groups from 0: the clusters ``labels``, changed to obey what is known.

        Args:
            labels: (N,) groups. A unit goes by its first crop's.
            features: (N, C) unit vectors, which decide where a cluster is split.
        """
        pooled, clusters = self.pooled(features).cpu(), np.asarray(labels)[self.firsts]
        count, is_known = len(clusters), self.identities >= 0
        groups = np.where(is_known, count + self.identities, np.arange(count))
        parts: dict[int, set[int]] = defaultdict(set)
        for unit, group in enumerate(groups.tolist()):
            parts[group].add(unit)
        names = np.unique(self.identities[is_known]).tolist()
        complete = [name for name in names if self._is_complete(name, pooled)]
        free = np.flatnonzero(~np.isin(self.identities, complete))
        order = free[np.argsort(clusters[free], kind="stable")]
        for members in np.split(order, np.flatnonzero(np.diff(clusters[order])) + 1):
            if len(members) > 1:
                groups[members] = self._joined(members, groups[members], parts, pooled)
        return np.unique(groups[self.units], return_inverse=True)[1]

    def _is_complete(self, identity: int, pooled: Tensor) -> bool:
        """Whether an identity is labelled throughout, so that no other crop is its own.

        Its units are then nearest to each other, yet spread wider than the way to unlabelled ones.
        A few scattered labels fail the first test, and a few neighbouring frames the second.
        """
        own, unknown = (np.flatnonzero(self.identities == name) for name in (identity, -1))
        if len(own) < _FEWEST_COMPLETE or not len(unknown):
            return False
        asked = pooled[own[:: -(-len(own) // _MOST_ASKED)]]
        similarities = asked @ pooled.T
        outside, inside = similarities[:, unknown].amax(1), similarities[:, own]
        nearest, farthest = inside.topk(2).values[:, 1], inside.amin(1)
        return bool(((farthest < outside) & (outside < nearest)).float().mean() > 0.5)

    def _joined(
        self, members: np.ndarray, groups: np.ndarray, parts: dict[int, set[int]], pooled: Tensor
    ) -> np.ndarray:
        """Join a cluster's ``groups`` as far as is allowed, the most similar first.

        Those of known identities have the highest numbers, and keep them.

        Args:
            parts: Each group's units, in this cluster or another. It is kept up to date.
        """
        first_known, present = len(self.firsts), set(groups.tolist())

        def clash(units: set[int], others: set[int]) -> bool:
            return any(not self._apart[unit].isdisjoint(others) for unit in units)

        everyone = set().union(*map(parts.__getitem__, present))
        newcomers = set(members[groups < first_known].tolist())
        if sum(group >= first_known for group in present) < 2 and not clash(newcomers, everyone):
            parts[max(present)] = everyone
            return np.full_like(groups, max(present))
        for one, other in _closest_pairs(pooled[members]):
            low, high = sorted((int(groups[one]), int(groups[other])))
            smaller, larger = sorted((parts[low], parts[high]), key=len)
            if low != high and low < first_known and not clash(smaller, larger):
                parts[high] |= parts.pop(low)
                groups[groups == low] = high
        return groups


def _spread(identities: np.ndarray | None, tracklets: np.ndarray) -> np.ndarray:
    """Give the unlabelled crops of a tracklet the identity that most of its labelled ones have."""
    if identities is None:
        return np.full(len(tracklets), -1)
    identities = np.asarray(identities)
    both = (identities >= 0) & (tracklets >= 0)
    votes = Counter(zip(tracklets[both].tolist(), identities[both].tolist(), strict=True))
    usual = dict(pair for pair, _ in reversed(votes.most_common()))
    return np.where(identities < 0, [usual.get(t, -1) for t in tracklets.tolist()], identities)


def _closest_pairs(features: Tensor) -> list[tuple[int, int]]:
    """Pair each row with its nearest rows, the most similar pair first."""
    count = min(_NEIGHBOURS + 1, len(features))
    bands = row_blocks(len(features), len(features))
    found = [(features[band] @ features.T).topk(count) for band in bands]
    similarities, nearest = (torch.cat(column).flatten() for column in zip(*found, strict=True))
    order = similarities.argsort(descending=True, stable=True)
    return list(zip((order // count).tolist(), nearest[order].tolist(), strict=True))
