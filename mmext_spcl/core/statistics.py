"""Numbers that tell whether clustering is healthy."""

import numpy as np
from sklearn.metrics.cluster import pair_confusion_matrix


def cluster_statistics(
    labels: np.ndarray, identities: np.ndarray | None = None
) -> dict[str, float]:
    """Count the clusters in (N,) groups and, given true identities, score pairs of images."""
    sizes = np.bincount(labels)
    statistics: dict[str, float] = dict(
        clusters=int((sizes > 1).sum()),
        outlier_share=float((sizes == 1).sum() / len(labels)),
        largest_cluster=int(sizes.max()),
    )
    if identities is not None:
        (_, wrongly_joined), (missed, joined) = pair_confusion_matrix(identities, labels).tolist()
        statistics.update(
            identities=len(np.unique(identities)),
            pair_precision=joined / max(joined + wrongly_joined, 1),
            pair_recall=joined / max(joined + missed, 1),
        )
    return statistics
