"""How much weight the starting model gets, when no labels can tell."""

import numpy as np
import torch
from torch import Tensor

from mmext_spcl.core.retrieval import evaluate_retrieval, have_matches

MOST_SHARE = 0.98
_AGREEMENTS, _SHARES = (0.05, 0.5, 0.7), (0, 0.525, 0.85)
_ENOUGH_GROUPS = 100
_TAKES_THE_LEAD = 0.3, 0.6  # shares
_LEAST_SHARE = 0.05  # that is worth running a second network for
_MOST_QUERIES = 1000


def share_of_start(start: Tensor, groups: np.ndarray, views: np.ndarray) -> float:
    """Return the start's share, from its mAP on the groups that the run trains on.

    If the start already finds those groups, training has nothing new to learn from them, and
    mostly forgets what tells their members apart. If it cannot, training has left it behind.
    A few groups teach little that holds for other identities. So where the start is the better
    half, the trained network's odds shrink with their number.

    Args:
        start: (N, C) the starting model's features of the training crops.
        groups: (N,) their pseudo-labels, -1 for outliers.
        views: (N,) numbers shared by crops that are too easy a match, such as one camera's.
    """
    if not have_matches(groups, groups, views, views)[groups >= 0].any():
        views = np.arange(len(groups))  # no group passes two cameras, so any match counts
    asked = np.flatnonzero((groups >= 0) & have_matches(groups, groups, views, views))
    if len(np.unique(groups[asked])) < 2:
        return MOST_SHARE
    asked = asked[:: -(-len(asked) // _MOST_QUERIES)]
    labels = torch.from_numpy(np.where(groups < 0, groups.max() + 1, groups))  # outliers distract
    seen = torch.from_numpy(views)
    scores = evaluate_retrieval(start[asked], start, labels[asked], labels, seen[asked], seen)
    share = float(np.interp(scores["mAP"], _AGREEMENTS, _SHARES))
    enough = min(len(np.unique(groups[groups >= 0])) / _ENOUGH_GROUPS, 1)
    trained = (1 - share) * enough ** float(np.interp(share, _TAKES_THE_LEAD, (0, 1)))
    share = min(round(share / (share + trained), 2), MOST_SHARE)
    return share if share >= _LEAST_SHARE else 0.0
