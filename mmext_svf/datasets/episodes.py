"""What is trained and tested on: episodes, and base-class label maps for BAM's first stage."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from mmengine.dataset import Compose
from mmengine.logging import print_log
from mmengine.structures import PixelData
from mmseg.registry import DATASETS
from mmseg.structures import SegDataSample
from torch.utils.data import Dataset

from mmext.data.images import read_image
from mmext.data.masked_images import UNLABELLED, region_counts
from mmext.data.masks import IGNORE
from mmext.messages import name_some
from mmext.seeding import Draw, seeded
from mmext_svf.core.canvas import as_sample
from mmext_svf.datasets.collection import Collection


class _SplitDataset(Dataset):
    """
    Args:
        images: Config of a ``Collection``, such as ``Pascal5i``.
        split: ``train``, ``val`` or ``test``.
        pipeline: Transforms for one loaded image and its mask.
        novel_images: What training does with images that show a novel class: ``drop`` them, as
            BAM does, or keep them with that class as ``background``, as PFENet does.
    """

    def __init__(
        self,
        images: dict[str, Any],
        split: str,
        pipeline: Sequence[dict[str, Any]],
        novel_images: str = "drop",
    ) -> None:
        if split not in ("train", "val", "test"):
            raise ValueError(f"split must be train, val or test; got '{split}'.")
        if novel_images not in ("drop", "background"):
            raise ValueError(f"novel_images must be drop or background; got '{novel_images}'.")
        self.images: Collection = DATASETS.build({**images, "split": split})
        self.training = split == "train"
        self.pipeline = Compose(pipeline)
        self.drops_novel = self.training and novel_images == "drop"
        base = self.images.names(self.images.base)
        # The base learner's label for each class. It skips the number that marks ignored pixels.
        ranks = np.arange(1, len(base) + 1)
        self.base_labels = np.zeros(len(self.images.classes) + 2, np.uint16)
        self.base_labels[self.images.base] = ranks + (ranks >= IGNORE)
        self.base_labels[UNLABELLED] = IGNORE
        classes = ["background", *base]
        if len(classes) > IGNORE:
            classes.insert(IGNORE, "ignored")
        self.metainfo: dict[str, Any] = dict(
            classes=classes, base_classes=base, novel_classes=self.images.names(self.images.novel)
        )
        if self.training:
            self.metainfo["novel_images"] = novel_images

    @property
    def pictures(self) -> list[str]:
        return [item.path for item in self.images.items]

    def data_infos(self) -> Iterator[dict[str, Any]]:
        """Yield each image's files and label, under the keys of mmengine's data sets."""
        for item in self.images.items:
            yield dict(img_path=item.path, seg_map_path=item.mask, gt_label=item.label)

    def _usable(self) -> np.ndarray:
        shows_novel = self.images.pixels[:, self.images.novel].sum(1) > 0
        return ~(shows_novel & self.drops_novel)

    def _load(self, index: int, mask: np.ndarray) -> dict[str, Any]:
        path = self.images.items[index].path
        return self.pipeline(as_sample(read_image(path), mask, path))


@DATASETS.register_module()
class BaseClassDataset(_SplitDataset):
    """Images labelled with the base classes, renumbered from 1. Novel ones are background."""

    def __init__(self, lazy_init: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not lazy_init:
            self.indices = np.flatnonzero(self._usable())
            if not self.images.pixels[self.indices][:, self.images.base].nnz:
                raise ValueError("No image is left that shows a base class; see novel_images.")

    def __len__(self) -> int:
        return len(self.indices)

    def class_counts(self) -> dict[str, tuple[int, int]]:
        """Return the images and objects of each base class that are trained on."""
        base = self.images.base
        return region_counts(self.images.names(base), self.images.pixels[self.indices][:, base])

    def __getitem__(self, position: int) -> dict[str, Any]:
        index = self.indices[position]
        return self._load(index, self.base_labels[self.images.read_mask(index)])


@dataclass(frozen=True)
class Episode:
    """Indices of images, and class numbers. The supports show ``support_label``."""

    query: int
    label: int
    supports: list[int]
    support_label: int
    seed: int


@DATASETS.register_module()
class EpisodeDataset(_SplitDataset):
    """Episodes of the base classes for ``train``, and of the novel classes otherwise.

    The index and ``seed``, which that of a ``Draw`` replaces, alone decide the class, the supports
    and the augmentation.

    Args:
        shots: Supports per episode.
        episodes: How many to test on, cycling through the queries and drawing a class in each.
            Default: each class of each query once. Training visits each query once.
        wrong_supports: Show another class in the supports, as a control. A model that uses its
            supports then scores much lower.
        absent: Repeat each test episode with a query that lacks its class, if there is one.
    """

    def __init__(
        self,
        shots: int = 1,
        episodes: int | None = None,
        seed: int = 321,
        wrong_supports: bool = False,
        absent: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if shots < 1 or (episodes is not None and episodes < 1):
            raise ValueError(f"shots and episodes must be positive; got {shots} and {episodes}.")
        if absent and kwargs.get("split") == "train":
            raise ValueError("absent is for the test episodes, not for training.")
        self.shots, self.seed, self.wrong_supports = shots, seed, wrong_supports
        self.labels = np.array(self.images.base if self.training else self.images.novel, int)
        if len(self.labels) < 1 + wrong_supports:
            side = "base" if self.training else "novel"
            raise ValueError(f"There are too few {side} classes: {len(self.labels)}.")
        self.present = self.images.pixels[:, self.labels]
        large = (self.present >= self.images.min_pixels).toarray() & self._usable()[:, None]
        self.pools = {
            int(c): np.flatnonzero(rows) for c, rows in zip(self.labels, large.T, strict=True)
        }
        self._check_pools()
        self.queries = np.flatnonzero(large.any(1))
        self.pairs = np.argwhere(large) if episodes is None and not self.training else None
        self.count = len(self.pairs) if self.pairs is not None else episodes or len(self.queries)
        self.repeated: list[int] = []
        if absent:
            self.repeated = [i for i in range(self.count) if len(self._lacking(i))]
        print_log(
            f"{len(self.queries)} of {len(self.images.items)} images are queries for the "
            f"{len(self.labels)} {'base' if self.training else 'novel'} classes",
            "current",
        )
        authors = any(getattr(step, "authors_protocol", False) for step in self.pipeline.transforms)
        self.metainfo["protocol"] = (
            f"{type(self.images).__name__}, {shots}-shot, {self.count} episodes, seed {seed}, "
            + ("supports of another class, " if wrong_supports else "")
            + "scored at original size"
            + (" with the authors' black padding and rounding" if authors else "")
        )

    def _check_pools(self) -> None:
        few = [
            f"{self.images.classes[label - 1]} ({len(pool)})"
            for label, pool in self.pools.items()
            if len(pool) <= self.shots
        ]
        if few:
            raise ValueError(
                f"{self.shots}-shot episodes need {self.shots + 1} images of each class, but "
                f"these have fewer: {name_some(few)}. Check the class names against the masks' "
                f"values; in a label map, {IGNORE} marks ignored pixels."
                + (
                    " Images with a novel class do not count, unless novel_images='background'."
                    if self.drops_novel
                    else ""
                )
            )

    def __len__(self) -> int:
        return self.count + len(self.repeated)

    def class_counts(self) -> dict[str, tuple[int, int]]:
        """Return the images and objects of each class that episodes are drawn from."""
        sizes = {self.images.classes[label - 1]: len(pool) for label, pool in self.pools.items()}
        return {name: (size, size) for name, size in sizes.items()}

    def episode(self, index: int, seed: int | None = None) -> Episode:
        if not 0 <= index < self.count + len(self.repeated):
            raise IndexError(index)
        rng = np.random.default_rng([self.seed if seed is None else seed, index])
        if index >= self.count:
            original = self.repeated[index - self.count]
            return replace(self.episode(original), query=int(rng.choice(self._lacking(original))))
        if self.pairs is not None:
            query, column = self.pairs[index]
        else:
            query = self.queries[index % len(self.queries)]
            column = rng.choice(np.sort(self.present[[query]].indices))
        label = shown = int(self.labels[column])
        if self.wrong_supports:
            shown = int(rng.choice(self.labels[self.labels != label]))
        pool = self.pools[shown]
        supports = rng.choice(pool[pool != query], self.shots, replace=False).tolist()
        return Episode(int(query), label, supports, shown, int(rng.integers(2**32)))

    def __getitem__(self, index: int) -> dict[str, Any]:
        episode = self.episode(index, index.seed if isinstance(index, Draw) else None)
        truth = self._binary(episode.query, episode.label)
        with seeded(episode.seed):
            query = self._load(episode.query, truth.copy())
            supports = [
                self._load(i, self._binary(i, episode.support_label)) for i in episode.supports
            ]
        meta = ("img_path", "ori_shape", "content_shape", "authors_protocol")
        sample = SegDataSample(
            metainfo=dict(
                {key: query[key] for key in meta if key in query},
                class_name=self.images.classes[episode.label - 1],
                episode=int(index),
                absent=index >= self.count,
                base_label=int(self.base_labels[episode.label]),
                support_paths=[support["img_path"] for support in supports],
            )
        )
        truth = query["gt_seg_map"] if self.training else truth
        sample.gt_sem_seg = PixelData(data=torch.from_numpy(truth[None].copy()))
        images = torch.from_numpy(np.stack([s["img"] for s in (query, *supports)])).permute(
            0, 3, 1, 2
        )
        masks = torch.from_numpy(np.stack([support["gt_seg_map"] for support in supports]))
        inputs = dict(query=images[0], supports=images[1:], support_masks=masks)
        return dict(inputs=inputs, data_samples=sample)

    def _lacking(self, index: int) -> np.ndarray:
        """Return the images with no pixel of an episode's class."""
        return np.flatnonzero(self.images.pixels[:, [self.episode(index).label]].toarray() == 0)

    def _binary(self, index: int, label: int) -> np.ndarray:
        mask = self.images.read_mask(index)
        return np.where(mask == UNLABELLED, IGNORE, mask == label).astype(np.uint8)
