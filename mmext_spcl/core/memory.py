"""The memories, and the contrastive loss against them."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmext.kernels import uses_gpu_forms

FORMAT_VERSION = 1
# A slot for each row keeps a step's shapes across clusterings. Beyond 1 GB that costs more than
# capturing the step again.
_MOST_PADDED = 2**28
LEFT_OUT = -1
"""The group of rows that take no part in the loss."""
_ROUNDING = 1e-7  # of a unit vector in fp32


class HybridMemory(nn.Module):
    """One unit row per source class, then one per target image. It is empty until ``fill``.

    On a GPU no buffer is replaced or resized after that, so one captured step serves every epoch.

    Attributes:
        features: (rows, C) running features.
        groups: (rows,) each row's source class, cluster, or a group of its own.
        alpha: The independence threshold of the first clustering; empty before it.
        fingerprint: Bytes that identify the images behind the rows.
        version: The format of these buffers.
        sizes: The rows in each group. On a GPU, empty groups pad it to one group for each row.
    """

    features: Tensor
    groups: Tensor
    alpha: Tensor
    fingerprint: Tensor
    sizes: Tensor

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
        self.register_buffer("sizes", torch.empty(0), persistent=False)

    def overwrite(self, **values: Tensor) -> None:
        """Set buffers by name: in place if the shape stays, or else to the given tensor itself."""
        for name, value in values.items():
            buffer = self.get_buffer(name)
            if buffer.shape == value.shape:
                buffer.copy_(value.detach())
            else:
                setattr(self, name, value.detach().to(buffer.device))

    def fill(self, features: Tensor, fingerprint: bytes = b"") -> None:
        """Start afresh from (rows, C) features, each row in a group of its own."""
        self.overwrite(
            features=F.normalize(features.float().to(self.groups.device)),
            alpha=self.alpha.new_empty(0),
            fingerprint=self.fingerprint.new_tensor(list(fingerprint)),
        )
        self.regroup(torch.arange(len(features)))

    def regroup(self, groups: Tensor) -> None:
        """Set each row's group."""
        is_padded = uses_gpu_forms(self.features) and self.features.numel() <= _MOST_PADDED
        slots = len(groups) if is_padded else 0
        sizes = torch.bincount(groups + 1, minlength=slots + 1)[1:]
        self.overwrite(groups=groups.clone(), sizes=sizes.float())

    def centroids(self) -> tuple[Tensor, Tensor]:
        """Return each group's mean row, not re-normalised, and whether the group has rows."""
        sums = self.features.new_zeros(len(self.sizes) + 1, self.features.shape[1])
        sums.index_add_(0, self.groups + 1, self.features)  # slot 0 collects what is left out
        return sums[1:].div_(self.sizes.clamp(min=1)[:, None]), self.sizes > 0

    def update(self, features: Tensor, rows: Tensor) -> None:
        """Move (B,) ``rows`` toward (B, C) unit features, a repeated row once for each, in order.

        A non-finite feature leaves its row as it is.
        """
        _move(self.features, features, rows, self.momentum)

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
            if (shape := state_dict.get(prefix + name, buffer).shape) != buffer.shape:
                setattr(self, name, buffer.new_empty(shape))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        self.regroup(self.groups)


class ClusterMemory(HybridMemory):
    """Cluster Contrast's memory: one unit centre per group, which every member's feature moves.

    Centres start from their rows' mean at each ``regroup``, so no checkpoint holds them.
    """

    centres: Tensor

    def __init__(self, momentum: float = 0.1) -> None:
        super().__init__(momentum)
        self.register_buffer("centres", torch.empty(0, 0), persistent=False)

    def regroup(self, groups: Tensor) -> None:
        super().regroup(groups)
        self.overwrite(centres=F.normalize(super().centroids()[0]))

    def centroids(self) -> tuple[Tensor, Tensor]:
        return self.centres.clone(), self.sizes > 0  # the update comes before the backward pass

    def update(self, features: Tensor, rows: Tensor) -> None:
        super().update(features, rows)
        _move(self.centres, features, self.groups[rows], self.momentum)

    def running_centres(self) -> Tensor:
        """Return a CPU copy of the centres, without the padding, for ``restore_centres``."""
        return self.centres[: int(self.groups.max()) + 1].to("cpu", copy=True)

    def restore_centres(self, centres: Tensor) -> None:
        self.centres[: len(centres)] = centres


@torch.no_grad()
def _move(table: Tensor, features: Tensor, rows: Tensor, momentum: float) -> None:
    """Apply a batch's updates in order, with shapes that do not depend on which rows repeat.

    ``states`` holds each sample's row before the batch, and then after that sample's update. Each
    round updates all samples from their predecessors, so round k settles each row's k-th update.
    """
    count = len(rows)
    own = torch.arange(count, device=rows.device)
    same = (rows[:, None] == rows) & features.isfinite().all(1)
    updates = torch.where(same, own + count, 0)
    previous, last = (part.amax(1).maximum(own) for part in (updates.tril(-1), updates))
    states = table[rows].repeat(2, 1)
    pull = (1 - momentum) * features
    repeats = count if uses_gpu_forms(table) else int(same.sum(1).max())
    for _ in range(min(repeats, _remembered_updates(momentum) or repeats)):
        F.normalize(states.index_select(0, previous).mul_(momentum).add_(pull), out=states[count:])
    table[rows] = states.index_select(0, last)  # a repeated row is given one value several times


def _remembered_updates(momentum: float) -> int | None:
    """After how many updates a row no longer depends on where it started, if that is certain.

    An update multiplies the distance between two starting points by m / (1 - 2m) at most.
    """
    if momentum >= 1 / 3:
        return None
    return math.ceil(math.log(_ROUNDING, max(momentum / (1 - 2 * momentum), _ROUNDING)))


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
