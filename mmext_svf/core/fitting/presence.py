"""From the scores of an image's cells to whether it shows each class."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from mmext_svf.core.drawing import Scores
from mmext_svf.core.fitting.ridge import SHARPNESS

NEVER = -20.0
"""The log-odds of what cannot be there."""

_SPREADS = (0.5, 2, 1.5, 0.7)  # of the priors: both slopes, the common bias, a class's own bias


def leads(scores: Tensor) -> Tensor:
    """Return the logit of each class against its best rival, for (N, 1 + K, h, w) scores."""
    best, second = scores.topk(2, 1).values.split(1, 1)
    return SHARPNESS * (scores - torch.where(scores == best, second, best))[:, 1:]


def evidence(scores: Tensor) -> Tensor:
    """Return (N, K, 3): a class's best lead, its share of all foreground, and 1 for the bias."""
    lead = leads(scores).flatten(2)
    area = lead.relu().sum(2)
    share = area / area.sum(1, keepdim=True).clamp_min(1)
    return torch.stack([lead.amax(2), share, torch.ones_like(share)], 2)


def logits_and_presence(scores: Tensor, calibration: Tensor) -> tuple[Tensor, Tensor]:
    """Return the fields of ``Scores`` for a batch."""
    return SHARPNESS * (scores[:, 1:] - scores[:, :1]), (evidence(scores) * calibration).sum(2)


def as_scores(scores: Tensor, calibration: Tensor) -> Scores:
    """Return what ``draw`` takes, for a batch of one."""
    return Scores(*(part[0].cpu() for part in logits_and_presence(scores, calibration)))


def calibrate(found: Tensor, is_shown: Tensor, is_scored: Tensor) -> Tensor:
    """Return the (K, 3) weights of a logistic regression of presence on ``evidence``.

    Classes share the slopes. With no data, a class is present if it wins any cell.

    Args:
        found: (N, K, 3) evidence from models that did not see the image.
        is_shown: (N, K), the truth.
        is_scored: (K,), the classes that all those models had examples of.
    """
    from scipy.optimize import minimize  # slow to import, and inference needs none of it

    count = found.shape[1]
    own_bias = torch.eye(count, device=found.device).expand(len(found), -1, -1)
    x = torch.cat([found, own_bias], 2)[:, is_scored].flatten(0, 1).cpu().double().numpy()
    y = is_shown[:, is_scored].flatten().cpu().numpy()
    start, spreads = np.eye(3 + count)[0], np.repeat(_SPREADS, (1, 1, 1, count))

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits, pull = x @ weights, (weights - start) / spreads**2
        value = (np.logaddexp(0, logits) - y * logits).sum() + pull @ (weights - start) / 2
        return value, x.T @ ((1 + np.tanh(logits / 2)) / 2 - y) + pull

    rising = [(0.1, None), (0, None), *[(None, None)] * (1 + count)]
    weights = torch.from_numpy(minimize(loss, start, jac=True, bounds=rising).x).to(found)
    calibration = weights[:3] + F.pad(weights[3:, None], (2, 0))
    calibration[~is_shown.any(0)] = found.new_tensor([0, 0, NEVER])
    return calibration
