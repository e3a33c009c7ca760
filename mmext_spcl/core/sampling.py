"""The order in which one domain's images are trained on."""

from collections.abc import Iterator

import numpy as np


def identity_batches(
    groups: np.ndarray,
    cameras: np.ndarray,
    batch_size: int,
    instances: int,
    rng: np.random.Generator,
) -> Iterator[list[int]]:
    """Yield batches of image indices without end.

    A pass visits the groups in random order. Each gives a random anchor and ``instances - 1``
    more images, from its other cameras if it has any; a group of one gives just that image. The
    tail of a pass is dropped, unless the pass is shorter than a batch. Negative groups are left
    out.
    """
    used = np.flatnonzero(groups >= 0)
    if not len(used):
        raise ValueError("No image belongs to a group, so there is nothing to sample.")
    order = used[np.argsort(groups[used], kind="stable")]
    members = np.split(order, np.flatnonzero(np.diff(groups[order])) + 1)
    batch: list[int] = []
    while True:
        filled = False
        for group in rng.permutation(len(members)):
            batch += _draw(members[group], cameras, instances, rng)
            while len(batch) >= batch_size:
                yield batch[:batch_size]
                batch, filled = batch[batch_size:], True
        if filled:
            batch = []


def _draw(
    members: np.ndarray, cameras: np.ndarray, instances: int, rng: np.random.Generator
) -> list[int]:
    if len(members) == 1:
        return members.tolist()
    anchor = rng.choice(members)
    pool = members[cameras[members] != cameras[anchor]]
    if not len(pool):
        pool = members[members != anchor]
    return [int(anchor), *rng.choice(pool, instances - 1, replace=len(pool) < instances).tolist()]
