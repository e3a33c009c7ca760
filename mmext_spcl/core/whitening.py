"""Whitening: giving less weight to the directions in which all crops vary most."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

MOST_WHITENED_ON = 5000
"""Crops. Of more, a sample is enough for an untrained model."""
_FLOOR = 0.05  # of the mean variance: directions below it are not stretched further
_FLOOR_WITHIN = 0.3  # the same for the variance within known identities
_PRIOR = 8  # crops. With about as few, little is stretched


class Whitening(nn.Module):
    """Maps unit features to unit features. Until ``fit``, it changes nothing and has no state.

    It goes half the way, by the fourth root of each variance. With few identities the widest
    directions are those that tell them apart, and full whitening would lose them.

    Attributes:
        mean: (C,) what is subtracted first.
        matrix: (C, C) what the rest is multiplied by.
    """

    mean: Tensor | None
    matrix: Tensor | None

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", None)
        self.register_buffer("matrix", None)

    @torch.no_grad()
    def fit(self, features: Tensor, identities: np.ndarray | None = None) -> None:
        """Learn from (N, C) unit features.

        Args:
            identities: (N,) numbers, -1 where unknown. The directions in which the crops of a known
                identity differ, such as pose, then get less weight still.
        """
        count, width = features.shape
        mean = features.float().mean(0)
        with torch.autocast(features.device.type, enabled=False):
            centred = features.float() - mean
            matrix = _damping(centred, (_FLOOR + _PRIOR / count) / min(count, width), 0.25)
            if identities is not None and (identities >= 0).any():
                known = identities >= 0
                units = F.normalize(centred[torch.from_numpy(known)] @ matrix)
                within = _deviations(units, identities[known])
                matrix = matrix @ _damping(within, _FLOOR_WITHIN / width, 0.5)
        if self.mean is None or self.matrix is None:
            self.mean, self.matrix = torch.empty_like(mean), mean.new_empty(width, width)
        # Not quite the whole mean, which would leave nothing of a lone crop or of copies.
        self.mean.copy_(mean * min(1 - count**-2, 0.999))
        self.matrix.copy_(matrix)  # in place, or a captured step would end

    def forward(self, features: Tensor) -> Tensor:
        if self.mean is None or self.matrix is None:
            return features
        with torch.autocast(features.device.type, enabled=False):
            return F.normalize((features.float() - self.mean) @ self.matrix)

    def expect(self, like: Tensor | None) -> None:
        """Make room for the state of features such as the (C,) ``like``, or for none."""
        self.mean = None if like is None else torch.zeros_like(like)
        self.matrix = None if like is None else torch.eye(len(like)).to(like)


def _damping(rows: Tensor, floor: float, power: float) -> Tensor:
    """Return the matrix that shrinks each axis of centred ``rows`` by a power of its variance.

    Args:
        floor: The share of the total variance below which an axis is left about as it is.
    """
    covariance = rows.T @ rows / len(rows)
    variances, axes = torch.linalg.eigh(covariance if rows.is_cuda else covariance.cpu())
    ratios = variances.clamp(min=0) / (floor * variances.sum() + 1e-8)
    return (axes * (1 + ratios) ** -power @ axes.T).to(rows)


def _deviations(rows: Tensor, identities: np.ndarray) -> Tensor:
    """Subtract each identity's mean. ``index_add_`` would vary from run to run on CUDA."""
    order, counts = identities.argsort(kind="stable"), np.unique(identities, return_counts=True)[1]
    return torch.cat([part - part.mean(0) for part in rows[order].split(counts.tolist())])


def whitened(features: Tensor) -> Tensor:
    """Return (N, C) unit features, whitened on themselves."""
    whitening = Whitening()
    whitening.fit(features)
    return whitening(features)
