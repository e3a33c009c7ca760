"""Targets and losses. All run in fp32, whatever precision the network used."""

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


def mimic_l2(prediction: Tensor, target: Tensor) -> Tensor:
    """Mean squared error against tokens of unit variance, the scale of the pixel targets."""
    return F.mse_loss(prediction.float(), F.layer_norm(target.float(), target.shape[-1:], eps=1e-6))


def mimic_cosine(prediction: Tensor, target: Tensor) -> Tensor:
    """MILAN's loss: squared distance between the L2-normalised tokens."""
    return 2 - 2 * F.cosine_similarity(prediction.float(), target.float(), dim=-1).mean()


MIMIC_LOSSES = {"l2": mimic_l2, "cosine": mimic_cosine}
