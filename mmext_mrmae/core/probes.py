"""Scores of frozen features: the accuracy of nearest neighbours and of a linear classifier."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


def knn_predict(
    queries: Tensor, gallery: Tensor, labels: Tensor, k: int = 20, temperature: float = 0.07
) -> Tensor:
    """Label each of (Q, C) queries by the vote of its k nearest of (G, C) gallery rows.

    A neighbour's vote weighs exp(cosine similarity / temperature), as in DINO's evaluation.
    """
    gallery = F.normalize(gallery.float(), dim=1)
    classes = int(labels.max()) + 1
    predictions = []
    for block in F.normalize(queries.float(), dim=1).split(256):
        similarity, nearest = (block @ gallery.T).topk(min(k, len(gallery)), dim=1)
        votes = block.new_zeros(len(block), classes)
        votes.scatter_add_(1, labels[nearest], (similarity / temperature).softmax(dim=1))
        predictions.append(votes.argmax(dim=1))
    return torch.cat(predictions)


def linear_predict(queries: Tensor, gallery: Tensor, labels: Tensor) -> Tensor:
    """Label (Q, C) queries by a ridge classifier on the standardised (G, C) gallery.

    Leave-one-out error on the gallery chooses the penalty, so no model is favoured by a setting.
    """
    from sklearn.linear_model import RidgeClassifierCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    probe = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(-1, 5, 13)))
    probe.fit(gallery.double().numpy(), labels.numpy())
    return torch.from_numpy(probe.predict(queries.double().numpy()))


def accuracy(predictions: Tensor, labels: Tensor) -> float:
    """Return top-1 accuracy in percent."""
    return 100 * (predictions == labels).double().mean().item()


def standard_error(percent: float, count: int) -> float:
    """Return the standard error, in points, of an accuracy on ``count`` images."""
    return (percent * (100 - percent) / count) ** 0.5
