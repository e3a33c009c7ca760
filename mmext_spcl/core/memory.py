"""The hybrid memory, and the contrastive loss against it."""

import math
from collections import Counter
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

FORMAT_VERSION = 1
LEFT_OUT = -1
"""The group of rows that take no part in the loss."""


class HybridMemory(nn.Module):
    """One unit row per source class, then one per target image. It is empty until ``fill``.

    Attributes:
        features: (rows, C) running features.
        groups: (rows,) each row's source class, cluster, or a group of its own.
        alpha: The independence threshold of the first clustering; empty before it.
        fingerprint: Bytes that identify the images behind the rows.
        version: The format of these buffers.
    """

    features: Tensor
    groups: Tensor
    alpha: Tensor
    fingerprint: Tensor

    def __init__(self, momentum: float = 0.2) -> None:
        super().__init__()
        if not 0 <= momentum < 1:
            raise ValueError(f"momentum must be in [0, 1); got {momentum}.")
        self.momentum = momentum
        self.register_buffer("features", torch.empty(0, 0))
        self.register_buffer("groups", torch.empty(0, dtype=torch.long))
        self.register_buffer("alpha", torch.empty(0))
        self.register_buffer("fingerprint", torch.empty(0, dtype=torch.uint8))
        self.register_buffer("version", torch.tensor(FORMAT_VERSION))

    def fill(self, features: Tensor, fingerprint: bytes = b"") -> None:
        """Start afresh from (rows, C) features, each row in a group of its own."""
        self.features = F.normalize(features.float().to(self.groups.device))
        self.groups = torch.arange(len(features), device=self.groups.device)
        self.alpha = self.alpha.new_empty(0)
        self.fingerprint = self.fingerprint.new_tensor(list(fingerprint))

    def centroids(self) -> tuple[Tensor, Tensor]:
        """Return each group's mean row, not re-normalised, and whether the group has rows."""
        slots = self.groups + 1  # slot 0 collects the rows that are left out
        sums = self.features.new_zeros(int(slots.max()) + 1, self.features.shape[1])
        sums.index_add_(0, slots, self.features)
        sizes = sums.new_zeros(len(sums)).index_add_(0, slots, sums.new_ones(len(slots)))
        return sums.div_(sizes.clamp(min=1)[:, None])[1:], sizes[1:] > 0

    @torch.no_grad()
    def update(self, features: Tensor, rows: list[int]) -> None:
        """Move ``rows`` toward (B, C) unit features, a repeated row once for each, in order.

        A non-finite feature leaves its row as it is.
        """
        seen: Counter[int] = Counter()
        rounds: dict[int, list[tuple[int, int]]] = {}
        for position, row in enumerate(rows):
            rounds.setdefault(seen[row], []).append((position, row))
            seen[row] += 1
        for pairs in rounds.values():
            positions, targets = self.groups.new_tensor(pairs).T
            old = self.features[targets]
            new = F.normalize(self.momentum * old + (1 - self.momentum) * features[positions])
            self.features[targets] = torch.where(new.isfinite().all(1, keepdim=True), new, old)

    def _load_from_state_dict(
        self, state_dict: dict[str, Tensor], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        """Take the checkpoint's sizes: they come from its data, not from the config."""
        version = int(state_dict.get(prefix + "version", FORMAT_VERSION))
        if version != FORMAT_VERSION:
            raise ValueError(
                f"The memory has format version {version}, but this mmext reads version "
                f"{FORMAT_VERSION}. Upgrade mmext."
            )
        for name, buffer in list(self.named_buffers()):
            if prefix + name in state_dict:
                setattr(self, name, buffer.new_empty(state_dict[prefix + name].shape))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class UnifiedContrastiveLoss(nn.Module):
    """Softmax over source classes, clusters and outliers alike, in fp32.

    The two 1e-6 terms are the authors'. The one inside the log caps the loss and mutes the
    hardest samples, so this is not plain cross-entropy.
    """

    def __init__(self, temperature: float = 0.05) -> None:
        super().__init__()
        if temperature <= 0:
            raise ValueError(f"temperature must be positive; got {temperature}.")
        self.temperature = temperature

    def forward(self, features: Tensor, rows: Tensor, memory: HybridMemory) -> Tensor:
        """Return the (B,) losses of unit features whose memory rows are ``rows``."""
        with torch.autocast(features.device.type, enabled=False):
            centroids, in_use = memory.centroids()
            logits = (features.float() @ centroids.T / self.temperature).where(in_use, -torch.inf)
            # exp(z) / (sum(exp(z)) + 1e-6) as a softmax, which cannot overflow.
            shares = F.pad(logits, (0, 1), value=math.log(1e-6)).softmax(dim=1)
            return -(shares.gather(1, memory.groups[rows, None])[:, 0] + 1e-6).log()
