"""The work that the ranks share: the memory's first features, and the neighbour search."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from mmdet.structures import ReIDDataSample
from mmengine.dist import all_gather_object, all_reduce, get_dist_info
from torch import Tensor
from torch.utils.data import DataLoader, default_collate

from mmext.inference.devices import in_precision
from mmext.progress import with_progress
from mmext_spcl.core.neighbours import Search
from mmext_spcl.core.norms import source_domain
from mmext_spcl.datasets import SpCLDataset
from mmext_spcl.models import SpCL

_BATCH_SIZE = 64


@torch.no_grad()
def embed_memory_rows(
    model: SpCL, dataset: SpCLDataset, like: DataLoader, precision: str = "fp32"
) -> Tensor:
    """Return (rows, C): the summed features of each source class, then each target feature.

    The ranks share the work, and all get the result. The model is left in eval mode.

    Args:
        like: The training loader. Its ``crops`` are used if it has them, or else its workers.
        precision: See ``in_precision``, which looks for an overflow once, at the end.
    """
    model.eval()
    neck, (rank, processes) = model.neck.feat_bn, get_dist_info()
    device, sources = neck.running_mean.device, len(dataset.source)
    shape = (int(dataset.memory_rows.max()) + 1, neck.num_features)

    def own_sums() -> Tensor:
        sums = torch.zeros(shape, device=device)
        for is_source, start, stop in ((True, 0, sources), (False, sources, len(dataset))):
            own = slice(start + rank, stop, processes)
            rows = torch.tensor(dataset.memory_rows[own], device=device).split(_BATCH_SIZE)
            batches = with_progress(_batches(dataset, own, like), "Filling the memory")
            with source_domain(is_source):
                for i, images in enumerate(batches):
                    features = model.extract_feat(preprocessed(model, images))
                    sums.index_add_(0, rows[i], features.float())
        return sums

    all_reduce(sums := in_precision(device, precision, own_sums))
    return sums


def preprocessed(model: SpCL, images: Tensor) -> Tensor:
    """The preprocessor would wait for the device to upload labels, so it gets none."""
    images = images.to(model.neck.feat_bn.running_mean.device, non_blocking=True)
    return model.data_preprocessor(dict(inputs=images, data_samples=[ReIDDataSample()]))["inputs"]


def _batches(dataset: SpCLDataset, part: slice, like: DataLoader) -> Iterable[Tensor]:
    if not (indices := range(len(dataset))[part]):
        return ()
    if (crops := getattr(like, "crops", None)) is not None:
        return crops[part].split(_BATCH_SIZE)
    return image_batches(dataset, indices, like)


def image_batches(dataset: Any, indices: Sequence[int], like: DataLoader) -> Iterable[Tensor]:
    """Return the raw images of some samples, read by workers like those of ``like``."""
    return DataLoader(
        dataset,
        batch_size=_BATCH_SIZE,
        sampler=indices,
        num_workers=like.num_workers,
        worker_init_fn=like.worker_init_fn,
        collate_fn=_stacked_images,
        pin_memory=torch.cuda.is_available(),
    )


def _stacked_images(samples: list[dict[str, Any]]) -> Tensor:
    return default_collate([sample["inputs"] for sample in samples])


def shared(search: Search) -> Search:
    """Let each rank search for its part of the rows. All must pass the same arguments."""
    rank, processes = get_dist_info()

    def search_part(features: Tensor, k: int, apart: Tensor | None = None) -> np.ndarray:
        rows = range(len(features) * rank // processes, len(features) * (rank + 1) // processes)
        return np.concatenate(all_gather_object(search(features, k, apart, rows)))

    return search_part if processes > 1 else search
