"""A ridge regression from a patch's features to the classes of the cells inside it.

All that it needs of a set of images is one matrix of moments, and those of two sets add up. So a
fit to any folds costs one solve.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

CELLS = 4
"""Along a patch's side. Each has its own outputs, so that edges are finer than the patches."""
SHARPNESS = 8
"""Turns scores, which are about 1 on a class and 0 off it, into logits."""

_RAREST = 1e-4  # a smaller share of the pixels earns no more weight


def cell_shares(labels: Tensor, count: int, rows: int, columns: int) -> Tensor:
    """Return the (count, rows, columns) share of each label. Those from ``count`` on are ignored.

    Args:
        labels: (H, W), both whole multiples of the result's sides.
    """
    blocks = labels.long().clamp_max(count).view(rows, -1, columns, labels.shape[1] // columns)
    blocks = blocks.permute(1, 3, 0, 2).flatten(0, 1)
    shares = torch.zeros(count + 1, rows, columns, device=labels.device)
    return shares.scatter_add_(0, blocks, torch.ones_like(blocks).float())[:-1] / len(blocks)


def class_weights(areas: Tensor) -> Tensor:
    """Lift rare classes halfway to equal weight, since mIoU counts every class alike."""
    return (areas / areas.sum()).clamp_min(_RAREST).rsqrt()


def moments(features: Tensor, shares: Tensor, weights: Tensor) -> Tensor:
    """Return X'W[X Y], where X ends in a column of ones.

    Args:
        features: (N, h, w, D).
        shares: (N, K, CELLS h, CELLS w), which sum to less than 1 where pixels are ignored.
        weights: (K,) of the classes.
    """
    x, y, w = _rows(features, shares, weights)
    return (x.T * w) @ torch.cat([x, y], 1)


def squared_error(features: Tensor, shares: Tensor, weights: Tensor, solution: Tensor) -> Tensor:
    """Return the weighted mean that ``regress`` minimises, for the arguments of ``moments``."""
    x, y, w = _rows(features, shares, weights)
    return (x @ solution - y).square().mean(1) @ w / w.sum().clamp_min(1)


def total_weight(sums: Tensor) -> Tensor:
    return sums[-1, len(sums) - 1]


def others(of_folds: Tensor, fold: int) -> Tensor:
    """Sum all folds but one. Subtracting it from the total would leave rounding errors of it."""
    return of_folds[:fold].sum(0) + of_folds[fold + 1 :].sum(0)


def regress(sums: Tensor, penalty: float) -> Tensor:
    """Return the (D + 1, K CELLS ** 2) weights, biases last, for a sum of ``moments``."""
    means = sums.cpu().double() / total_weight(sums).item()
    gram, targets = means[:, : len(sums)], means[:, len(sums) :]
    gram.diagonal()[:-1] += penalty
    return torch.cholesky_solve(targets, torch.linalg.cholesky(gram)).to(sums)


def solve(sums: Tensor, penalty: float) -> Tensor:
    """Return ``regress`` as (D + 1, K, CELLS ** 2), scaled so that the classes compare.

    Each class's own pixels score 1 on average, however few they are. One with none scores 0.
    """
    head, targets = (
        part.reshape(len(sums), -1, CELLS**2)
        for part in (regress(sums, penalty), sums[:, len(sums) :])
    )
    areas = targets[-1].sum(1)
    return head / torch.where(areas > 0, (targets * head).sum((0, 2)) / areas, 1)[:, None]


def cell_scores(features: Tensor, head: Tensor) -> Tensor:
    """Return (N, K, CELLS h, CELLS w) for (N, h, w, D) features."""
    outputs = features @ head[:-1].flatten(1) + head[-1].flatten()
    scores = F.pixel_shuffle(outputs.permute(0, 3, 1, 2), CELLS)
    # This hides the seams between patches.
    return (scores + F.avg_pool2d(scores, 3, 1, 1, count_include_pad=False)) / 2


def _rows(features: Tensor, shares: Tensor, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return each patch's inputs, targets and weight."""
    y = F.pixel_unshuffle(shares, CELLS).movedim(1, 3).reshape(-1, len(weights), CELLS**2)
    of_patch = y.mean(2)
    # A patch's ignored part follows its labelled part, and adds nothing to its weight.
    y = y + (1 - y.sum(1, keepdim=True)) * F.normalize(of_patch, p=1)[..., None]
    return F.pad(features.flatten(0, 2), (0, 1), value=1.0), y.flatten(1), of_patch @ weights
