"""A user's own images, unlabelled or in one folder per class."""

import logging
from collections import Counter
from typing import Any, ClassVar

from mmengine.logging import print_log
from mmpretrain.datasets import BaseDataset
from mmpretrain.registry import DATASETS

from mmext.data.class_folders import ClassFolders


@DATASETS.register_module()
class ImageFolder(BaseDataset):
    """A split of ``ClassFolders``; see that for ``holdout``.

    Args:
        split: ``train``, ``val`` or ``test``. Without a test folder, ``test`` is ``val``. Without
            a val folder, about a fifth of each class is held out of ``train`` for it. ``all``
            is the whole of a folder that has no splits.
        with_label: If false, read all training images, at any depth.
    """

    released_options: ClassVar[dict[str, Any]] = dict(holdout="name")

    def __init__(
        self,
        data_root: str,
        split: str = "train",
        with_label: bool = True,
        holdout: str = "content",
        **kwargs: Any,
    ) -> None:
        self._folders = folders = ClassFolders(str(data_root), holdout)
        self.split = folders.split_for(split)
        self.with_label, self._is_tested = with_label, split == "test"
        classes = folders.classes() if with_label else None
        super().__init__(ann_file="", data_root=str(folders.root), classes=classes, **kwargs)

    def load_data_list(self) -> list[dict[str, Any]]:
        paths, labels, folder, found = self._folders.listing(self.split, self.with_label)
        message = f"{self.split}: {len(paths)} of the {found} images in {folder}"
        if self._is_tested and self.split == "val" and len(paths) < found:
            message += ", held out of training. If none of them is trained on, set split='all'."
            print_log(message, "current", logging.WARNING)
        else:
            print_log(message, "current")
        if labels is None:
            return [dict(img_path=path) for path in paths]
        return [dict(img_path=p, gt_label=label) for p, label in zip(paths, labels, strict=True)]

    def class_counts(self) -> dict[str, tuple[int, int]]:
        """Return each class's images and objects, of which an image is one."""
        if not self.with_label:
            return {}
        counts = Counter(self.get_gt_labels().tolist())
        return {name: (counts[label], counts[label]) for label, name in enumerate(self.CLASSES)}
