"""What all re-ID data sets share: numbering identities, and checking that a test can be scored."""

import logging
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from mmengine.dataset import BaseDataset
from mmengine.logging import print_log

from mmext.data.crops import Crop, numbered
from mmext_spcl.core.retrieval import JUNK, valid_queries
from mmext_spcl.datasets.cutting import cut_boxes


def parse_name(name: str) -> tuple[int, int] | None:
    """Return the identity and the camera that start a name such as ``0001_c1s1_001051_00.jpg``."""
    match = re.match(r"(-1|\d+)_c(\d+)", name)
    return (int(match[1]), int(match[2])) if match else None


class RetrievalDataset(BaseDataset, ABC):
    """A re-ID data set. Subclasses list its crops.

    Each sample has ``img_path``, ``gt_label`` (-1 if unknown), ``camera``, ``tracklet`` (-1 if
    unknown), the ``identity``'s name, and the ``box`` if the image is a frame. ``known`` is
    ``gt_label``, but -1 where that only stands for a track; ``video`` and ``frame`` may be None.
    A test sample also has ``is_query`` and ``is_gallery``; it may be both.

    Args:
        split: ``train``; or ``test`` or ``val``, for the queries and the gallery together.

    Attributes:
        doubt: Why the identities were left unknown, if the data may hold some.
        scored_split: The split that a test reads, or "" if the data is undivided.
        scored_identities: The names that the other splits have, once training crops are listed.
    """

    doubt = ""
    scored_split = "test"
    scored_identities: frozenset[str] = frozenset()

    def __init__(self, data_root: str, split: str = "train", **kwargs: Any) -> None:
        if split not in ("train", "val", "test"):
            raise ValueError(f"split must be train, val or test; got '{split}'.")
        self.root = Path(str(data_root)).expanduser()
        if not self.root.exists():
            raise FileNotFoundError(f"data_root does not exist: {self.root.absolute()}")
        self.split = split
        super().__init__(test_mode=split != "train", **kwargs)

    @abstractmethod
    def training_crops(self) -> list[Crop]: ...

    @abstractmethod
    def test_crops(self) -> tuple[list[Crop], list[Crop]]:
        """Return the queries and the gallery."""

    def load_data_list(self) -> list[dict[str, Any]]:
        rows = _rows(self.training_crops()) if self.split == "train" else self._test_rows()
        if not rows:
            raise ValueError(f"{self.root} has no {self.split} images.")
        identities = len({row["gt_label"] for row in rows} - {JUNK})
        print_log(
            f"{type(self).__name__} {self.split}: {len(rows)} images, "
            f"{identities or 'unknown'} identities",
            "current",
        )
        cut_boxes([self.pipeline], (Crop(row["img_path"], box=row["box"]) for row in rows))
        return rows

    def class_counts(self) -> dict[str, tuple[int, int]]:
        """Return each identity's images and crops, which differ where frames are cropped."""
        paths = defaultdict(list)
        for row in map(self.get_data_info, range(len(self))):
            paths[row["identity"] or "(unlabelled)"].append(row["img_path"])
        return {name: (len(set(files)), len(files)) for name, files in paths.items()}

    def _test_rows(self) -> list[dict[str, Any]]:
        queries, gallery = self.test_crops()
        crops = {crop.place: crop for crop in (*queries, *gallery)}
        rows = _rows(crops.values())
        if len({row["camera"] for row in rows}) == 1:
            message = "The test data has no two cameras, so matches from any camera count."
            print_log(message, "current", logging.WARNING)
            for number, row in enumerate(rows):  # an image must still not match itself
                row["camera"] = number
        columns = []
        for role, members in (("is_query", queries), ("is_gallery", gallery)):
            places = {crop.place for crop in members}
            for row, place in zip(rows, sorted(crops), strict=True):
                row[role] = place in places
            known = [row for row in rows if row[role] and row["gt_label"] != JUNK]
            columns.append(
                [torch.tensor([r[key] for r in known]) for key in ("gt_label", "camera")]
            )
        (query_ids, query_cams), (gallery_ids, gallery_cams) = columns
        valid_queries(query_ids, gallery_ids, query_cams, gallery_cams)
        return rows


def _rows(crops: Iterable[Crop]) -> list[dict[str, Any]]:
    crops = sorted(crops, key=lambda crop: crop.place)
    labels = numbered(crop.identity for crop in crops)
    cameras = numbered(crop.camera for crop in crops)
    tracklets = numbered(crop.tracklet for crop in crops)
    return [
        dict(
            img_path=crop.path,
            box=crop.box,
            identity=None if crop.identity is None else str(crop.identity),
            gt_label=labels[crop.identity],
            camera=cameras[crop.camera],
            tracklet=tracklets[crop.tracklet],
            known=-1 if crop.label is None else labels[crop.identity],
            video=crop.video,
            frame=crop.frame,
        )
        for crop in crops
    ]
