"""From the scores of an image's cells to whether it shows each class."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

NEVER = -20.0
"""The log-odds of what cannot be there."""

_SPREADS = (0.5, 2, 0.5, 1.5, 0.7)  # of the priors: the slopes, the common bias, a class's own bias


def evidence(logits: Tensor, matched: Tensor) -> Tensor:
    """Return (N, K, 4) signs that each class is there.

    They are its best lead over all rivals, its share of the foreground, ``matched`` and a bias.

    Args:
        logits: (N, K, h, w) against the background.
        matched: (N, K) log-odds of presence, by matching.
    """
    logits = with_background(logits)
    best, second = logits.topk(2, 1).values.split(1, 1)
    lead = (logits - torch.where(logits == best, second, best))[:, 1:].flatten(2)
    area = lead.relu().sum(2)
    share = area / area.sum(1, keepdim=True).clamp_min(1)
    return torch.stack([lead.amax(2), share, matched, torch.ones_like(share)], 2)


def with_background(logits: Tensor) -> Tensor:
    return torch.cat([torch.zeros_like(logits[:, :1]), logits], 1)


def gated(logits: Tensor, presence: Tensor) -> Tensor:
    """Return (N, 1 + K, h, w), in which a class that is probably absent wins no cell."""
    return with_background(logits.masked_fill((presence < 0)[..., None, None], NEVER))


def calibrate(found: Tensor, is_shown: Tensor, matching: float) -> Tensor:
    """Return the (K, 4) weights of a logistic regression of presence on ``evidence``.

    Classes share the slopes, and a prior keeps a few images from moving them far.

    Args:
        found: (N, K, 4) from models that did not see the image.
        is_shown: (N, K), the truth.
        matching: The prior's weight of presence by matching, which stays 0 if it is 0.
    """
    from scipy.optimize import minimize  # slow to import, and inference needs none of it

    count = found.shape[1]
    own_bias = torch.eye(count, device=found.device).expand(len(found), -1, -1)
    x = torch.cat([found, own_bias], 2).flatten(0, 1).cpu().double().numpy()
    y = is_shown.flatten().cpu().numpy()
    start = np.pad([1 - matching, 0.0, matching], (0, 1 + count))
    spreads = np.repeat(_SPREADS, (1, 1, 1, 1, count))

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits, pull = x @ weights, (weights - start) / spreads**2
        value = (np.logaddexp(0, logits) - y * logits).sum() + pull @ (weights - start) / 2
        return value, x.T @ ((1 + np.tanh(logits / 2)) / 2 - y) + pull

    rising = [(0, None), (0, None), (0, None if matching else 0), *[(None, None)] * (1 + count)]
    weights = torch.from_numpy(minimize(loss, start, jac=True, bounds=rising).x).to(found)
    return weights[:4] + F.pad(weights[4:, None], (3, 0))
