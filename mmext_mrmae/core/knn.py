"""Weighted nearest-neighbour classification, a training-free score for features."""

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
