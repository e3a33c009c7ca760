"""The work that the ranks share: the memory's first features, and the neighbour search."""

import numpy as np
import torch
from mmengine.dataset import default_collate
from mmengine.dist import all_gather_object, all_reduce, get_dist_info
from torch import Tensor
from torch.utils.data import DataLoader

from mmext_spcl.core.neighbours import Search, with_progress
from mmext_spcl.core.norms import source_domain
from mmext_spcl.datasets import SpCLDataset
from mmext_spcl.models import SpCL


@torch.no_grad()
def embed_memory_rows(model: SpCL, dataset: SpCLDataset, like: DataLoader) -> Tensor:
    """Return (rows, C): the summed features of each source class, then each target feature.

    The ranks share the work, and all get the result. The model is left in eval mode.

    Args:
        like: The training loader, whose kind and number of workers are used.
    """
    model.eval()
    neck = model.neck.feat_bn
    sums = neck.running_mean.new_zeros(int(dataset.memory_rows.max()) + 1, neck.num_features)
    rank, processes = get_dist_info()
    sources = len(dataset.source)
    for is_source, indices in ((True, range(sources)), (False, range(sources, len(dataset)))):
        loader = DataLoader(
            dataset,
            batch_size=64,
            sampler=indices[rank::processes],
            num_workers=like.num_workers,
            worker_init_fn=like.worker_init_fn,
            collate_fn=default_collate,
        )
        with source_domain(is_source):
            for batch in with_progress(loader, "Filling the memory"):
                batch = model.data_preprocessor(batch)
                rows = [sample.memory_row for sample in batch["data_samples"]]
                features = model.extract_feat(batch["inputs"])
                sums.index_add_(0, torch.tensor(rows, device=sums.device), features)
    all_reduce(sums)
    return sums


def shared(search: Search) -> Search:
    """Let each rank search for its part of the rows. All must pass the same arguments."""
    rank, processes = get_dist_info()

    def search_part(features: Tensor, k: int, apart: Tensor | None = None) -> np.ndarray:
        rows = range(len(features) * rank // processes, len(features) * (rank + 1) // processes)
        return np.concatenate(all_gather_object(search(features, k, apart, rows)))

    return search_part if processes > 1 else search
