"""Fresh episodes in each epoch, without state in the workers."""

from collections.abc import Iterator

import numpy as np
from mmengine.dataset import DefaultSampler
from mmseg.registry import DATA_SAMPLERS


@DATA_SAMPLERS.register_module()
class EpisodeSampler(DefaultSampler):
    """Yields (index, seed) pairs. A seed follows from the run's, the epoch and the index."""

    def __iter__(self) -> Iterator[tuple[int, int]]:
        seeds = np.random.default_rng([self.seed, self.epoch]).integers(
            2**32, size=len(self.dataset)
        )
        return ((index, int(seeds[index])) for index in super().__iter__())
