"""Batches for SpCL. Both samplers run in the main process, so workers hold no stale labels."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from mmdet.registry import DATA_SAMPLERS
from mmengine.dist import get_dist_info, sync_random_seed

from mmext.seeding import Draw
from mmext_spcl.core.sampling import identity_batches
from mmext_spcl.datasets.domains import SpCLDataset

# A small set soon overfits its clusters, and gains more from clustering again than from steps.
_IMAGES, _STEPS = (800, 3000), (12, 100)


@DATA_SAMPLERS.register_module()
class IdentitySampler:
    """Draws each domain's batches from its groups. All ranks draw the same ones.

    Args:
        iterations: Batches in an epoch. ``auto`` follows the number of images, from 12 to 100.
        instances: Images drawn from a group at a time.

    Attributes:
        target_groups: The pseudo-labels, which ``HybridMemoryHook`` sets before each epoch.
    """

    def __init__(
        self,
        dataset: SpCLDataset,
        iterations: int | Literal["auto"],
        instances: int = 4,
        seed: int | None = None,
    ) -> None:
        if iterations == "auto":
            iterations = int(np.interp(len(dataset), _IMAGES, _STEPS))
        if min(iterations, instances) < 1:
            raise ValueError(
                f"iterations and instances must be positive; got {iterations, instances}."
            )
        self.dataset = dataset
        self.iterations = iterations
        self.instances = instances
        self.seed = sync_random_seed() if seed is None else seed
        self.epoch = 0
        self.target_groups = np.arange(len(dataset.target))

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def draw(self, batch_size: int) -> Iterator[np.ndarray]:
        """Yield the epoch's (domains, batch_size, 2) data set indices and augmentation seeds."""
        rng = np.random.default_rng([self.seed, self.epoch])
        source, target = self.dataset.source, self.dataset.target
        streams = [
            (start, identity_batches(groups, domain.cameras, batch_size, self.instances, rng))
            for start, domain, groups in (
                (0, source, source.identities),
                (len(source), target, self.target_groups),
            )
            if len(domain) and groups is not None
        ]
        for _ in range(self.iterations):
            indices = np.array([np.add(start, next(stream)) for start, stream in streams])
            yield np.stack([indices, rng.integers(2**32, size=indices.shape)], axis=-1)


@DATA_SAMPLERS.register_module()
class DomainBatchSampler:
    """Gives each process its share of the source batch, then of the target batch.

    Args:
        batch_size: Images per domain over all processes. Unlike elsewhere in OpenMMLab it is
            not per process, so the result does not depend on the number of devices.
    """

    def __init__(self, sampler: IdentitySampler, batch_size: int) -> None:
        self.sampler = sampler
        self.total = batch_size
        self.rank, processes = get_dist_info()
        if batch_size % processes:
            raise ValueError(
                f"batch_size={batch_size} does not divide among {processes} processes."
            )
        self.share = batch_size // processes

    def __len__(self) -> int:
        return self.sampler.iterations

    def __iter__(self) -> Iterator[list[Draw]]:
        for batch in self.sampler.draw(self.total):
            by_process = np.stack(np.split(batch, self.total // self.share, axis=1), axis=2)
            yield [
                Draw(place[self.rank][0], place[self.rank][1], [index for index, _ in place])
                for place in by_process.reshape(len(batch) * self.share, -1, 2).tolist()
            ]
