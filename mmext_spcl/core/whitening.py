"""Whitening: giving less weight to the directions in which all crops vary most."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Whitening(nn.Module):
    """Maps unit features to unit features. Until ``fit``, it changes nothing and has no state.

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
    def fit(self, features: Tensor) -> None:
        """Learn from the (N, C) unit features of unlabelled crops."""
        count, width = features.shape
        mean = features.float().mean(0)
        with torch.autocast(features.device.type, enabled=False):
            centred = features.float() - mean
            variances, axes = torch.linalg.eigh((centred.T @ centred / count).cpu().double())
        floor = (variances.sum() / min(count, width)).clamp(min=1e-8)
        matrix = axes * (1 + variances / floor).rsqrt() @ axes.T
        self.mean, self.matrix = mean * count / (count + 1), matrix.to(mean)

    def forward(self, features: Tensor) -> Tensor:
        if self.mean is None or self.matrix is None:
            return features
        with torch.autocast(features.device.type, enabled=False):
            return F.normalize((features.float() - self.mean) @ self.matrix)

    def expect(self, like: Tensor | None) -> None:
        """Make room for the state of features such as the (C,) ``like``, or for none."""
        self.mean = None if like is None else torch.zeros_like(like)
        self.matrix = None if like is None else torch.eye(len(like)).to(like)
