"""The head that predicts a teacher's tokens, with its loss."""

import torch
from torch import Tensor, distributed, nn
from torch.nn import functional as F

from mmext.kernels import uses_gpu_forms

MIMIC_LOSSES = ("l2", "cosine")


class MimicHead(nn.Module):
    """A linear projection that starts by predicting the mean target of its first batch.

    A quarter of the energy of CLIP's tokens is the same for every patch. From a random start the
    quickest way to predict it is to make the encoder's output constant, which a short run never
    undoes. With several processes the first batch is that of all ranks.

    Args:
        loss: ``l2`` is the mean squared error against tokens of unit variance, the scale of the
            pixel targets. ``cosine`` is MILAN's squared distance between unit vectors.
    """

    started: Tensor

    def __init__(self, in_width: int, teacher_width: int, loss: str) -> None:
        super().__init__()
        self.cosine = loss == "cosine"
        self.weight = nn.Parameter(torch.zeros(teacher_width, in_width))
        self.bias = nn.Parameter(torch.zeros(teacher_width))
        self.register_buffer("started", torch.tensor(False))

    def targets(self, tokens: Tensor) -> Tensor:
        """Normalise a teacher's (N, K, C) tokens. The first in training also set the bias."""
        if self.cosine:
            targets = F.normalize(tokens.float(), dim=-1)
        else:
            targets = F.layer_norm(tokens.float(), tokens.shape[-1:], eps=1e-6)
        # Reading ``started`` would wait for a GPU, so there every step offers its mean.
        if (
            self.training
            and torch.is_grad_enabled()
            and (uses_gpu_forms(tokens) or not self.started)
        ):
            self._start_at(targets.mean(dim=(0, 1)))
        return targets

    def forward(self, features: Tensor, targets: Tensor) -> Tensor:
        """Return the fp32 loss of (N, K, in_width) features against ``targets``."""
        prediction = F.linear(features, self.weight, self.bias).float()
        if self.cosine:
            return 2 - 2 * F.cosine_similarity(prediction, targets, dim=-1).mean()
        return F.mse_loss(prediction, targets)

    @torch.no_grad()
    def _start_at(self, mean: Tensor) -> None:
        if distributed.is_available() and distributed.is_initialized():
            distributed.all_reduce(mean.div_(distributed.get_world_size()))
        self.bias.copy_(torch.where(self.started, self.bias, mean))
        self.started.fill_(True)
