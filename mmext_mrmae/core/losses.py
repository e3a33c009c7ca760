"""The pixel targets and their loss, in fp32 whatever precision the network used."""

from torch import Tensor
from torch.nn import functional as F


def patch_statistics(patches: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and spread that normalise each of (..., values) patches."""
    patches = patches.float()
    return patches.mean(-1, keepdim=True), (patches.var(-1, keepdim=True) + 1e-6).sqrt()


def reconstruction_loss(prediction: Tensor, patches: Tensor) -> Tensor:
    """Mean squared error against each patch's normalised pixels."""
    mean, spread = patch_statistics(patches)
    return F.mse_loss(prediction.float(), (patches.float() - mean) / spread)
