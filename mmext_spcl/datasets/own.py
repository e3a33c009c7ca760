"""A user's own crops: a folder, or a CSV file."""

import logging
from collections.abc import Sequence
from pathlib import Path

from mmdet.registry import DATASETS
from mmengine.logging import print_log

from mmext.data.files import find_images, subfolders, warn_skipped
from mmext_spcl.datasets.base import Crop, RetrievalDataset, named_cameras
from mmext_spcl.datasets.table import SPLITS, read_table


@DATASETS.register_module()
class OwnReID(RetrievalDataset):
    """``data_root`` is a folder of crops, a folder with one folder per identity, or a CSV file.

    The data may be divided into ``train`` and either ``query`` and ``gallery``, or ``test``: by
    folders of those names, or by the CSV's split column. In ``test``, and in undivided data, each
    picture is searched among all the others.
    """

    def training_crops(self) -> list[Crop]:
        parts = self._parts()
        if "" not in parts and "train" not in parts:
            raise ValueError(f"{self.root} has {' and '.join(parts)}, but no train split.")
        return parts.get("") or parts["train"]

    def test_crops(self) -> tuple[list[Crop], list[Crop]]:
        parts = self._parts()
        if "query" in parts and ("gallery" in parts or "test" in parts):
            queries, gallery = parts["query"], parts.get("gallery") or parts["test"]
        elif "test" in parts:
            queries = gallery = parts["test"]
        elif "" in parts:
            queries = gallery = parts[""]
            message = f"{self.root} has no test split: scoring all its pictures, trained on or not."
            print_log(message, "current", logging.WARNING)
        else:
            raise ValueError(f"{self.root} needs a test split, or both query and gallery.")
        if unknown := [crop.path for crop in (*queries, *gallery) if crop.identity is None]:
            raise ValueError(
                "Testing needs identities, from one folder per identity or an identity column; "
                f"{unknown[0]} has none."
            )
        if len({crop.identity for crop in gallery}) < 2:
            raise ValueError(
                f"Every picture to be searched has the identity '{gallery[0].identity}', so any "
                "ranking would be right. Testing needs several identities."
            )
        return queries, gallery

    def _parts(self) -> dict[str, list[Crop]]:
        if self.root.is_file():
            return read_table(self.root)
        folders = subfolders(self.root)
        splits = {
            folder.name.lower(): folder for folder in folders if folder.name.lower() in SPLITS
        }
        if not splits:
            return {"": _read_folder(self.root)}
        others = [folder.name for folder in folders if folder not in splits.values()]
        warn_skipped(self.root, others, "no splits")
        return {split: _read_folder(folder) for split, folder in splits.items()}


def _read_folder(folder: Path) -> list[Crop]:
    images = find_images(folder)
    cameras: Sequence[int | None] = named_cameras(images) or [None] * len(images)
    return [
        Crop(str(folder / image), image.partition("/")[0] if "/" in image else None, camera)
        for image, camera in zip(images, cameras, strict=True)
    ]
