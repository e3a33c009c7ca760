"""Training and validation images in one pass, for ``KNNAccuracy``."""

from typing import Any

from mmpretrain.registry import DATASETS
from torch.utils.data import Dataset

from mmext.data.rendering import image_files


@DATASETS.register_module()
class KNNDataset(Dataset):
    """A labelled data set's training split followed by another split, the queries.

    Each sample's ``is_query`` says which it is from.

    Args:
        dataset: Config of a data set with a ``split`` argument, naming the queries' split.
        max_gallery: At most this many training images are used, evenly spaced.
    """

    def __init__(self, dataset: dict[str, Any], max_gallery: int = 50_000) -> None:
        self.gallery = DATASETS.build({**dataset, "split": "train"})
        self.queries = DATASETS.build(dataset)
        self.gallery_size = min(len(self.gallery), max_gallery)
        self.metainfo = self.gallery.metainfo

    @property
    def pictures(self) -> list[str]:
        return [*image_files(self.gallery), *image_files(self.queries)]

    def class_counts(self) -> dict[str, tuple[int, int]]:
        """Return the queries' images and objects in each class."""
        return getattr(self.queries, "class_counts", dict)()

    def __len__(self) -> int:
        return self.gallery_size + len(self.queries)

    def __getitem__(self, index: int) -> dict[str, Any]:
        is_query = index >= self.gallery_size
        if is_query:
            item = self.queries[index - self.gallery_size]
        else:
            item = self.gallery[index * len(self.gallery) // self.gallery_size]
        item["data_samples"].set_metainfo(dict(is_query=is_query))
        return item
