"""A user's own crops, or frames with boxes."""

import logging
from collections import defaultdict
from contextlib import suppress
from typing import Any, ClassVar

from mmdet.registry import DATASETS
from mmengine.logging import print_log

from mmext.data.crops import UNKNOWN, Box, Crop, Reading, check_cameras, read_splits
from mmext.data.splits import check_disjoint
from mmext.messages import Unlabelled
from mmext_spcl.datasets.base import RetrievalDataset
from mmext_spcl.datasets.legacy import read_legacy

Parts = dict[str, Reading]

_NO_CAMERAS = "set the data set's cameras=False"


@DATASETS.register_module()
class OwnReID(RetrievalDataset):
    """``data_root`` is a folder of crops, a CSV file, or frames with MOT text or COCO JSON.

    The data may be divided into ``train`` and either ``query`` and ``gallery``, or ``test`` or
    ``val``: by folders, or by the CSV's split column. In the last two, and in undivided data,
    each crop is searched among all the others.

    Args:
        layout: What each level of folders stands for, such as ``class/track`` or
            ``identity/camera``. Default: what their names suggest.
        boxes: If false, the images are crops even though boxes come with them.
        cameras: If false, the cameras are ignored.
        shared_ids: Whether an id in MOT text means the same subject in all sequences.
        legacy: Train on exactly what the first release read, and test on that where the data
            would otherwise be refused.
    """

    released_options: ClassVar[dict[str, Any]] = dict(legacy=True)

    def __init__(
        self,
        *args: Any,
        layout: str | None = None,
        boxes: bool = True,
        cameras: bool = True,
        shared_ids: bool | None = None,
        legacy: bool = False,
        **kwargs: Any,
    ) -> None:
        self._options: dict[str, Any] = dict(layout=layout, boxes=boxes, shared_ids=shared_ids)
        self._cameras, self._legacy = cameras, legacy
        super().__init__(*args, **kwargs)

    def training_crops(self) -> list[Crop]:
        parts = read_legacy(self.root) if self._legacy else self._read()
        if "" not in parts and "train" not in parts:
            raise ValueError(f"{self.root} has {' and '.join(parts)}, but no train split.")
        crops, self.doubt = parts.get("") or parts["train"]
        others = (
            c.label for name, p in parts.items() if name not in ("", "train") for c in p.crops
        )
        self.scored_identities = frozenset(str(name) for name in others if name is not None)
        if self._legacy:
            return crops
        crops = [c._replace(identity=None) if c.identity == UNKNOWN else c for c in crops]
        check_cameras(crops, _NO_CAMERAS)
        return crops

    def test_crops(self) -> tuple[list[Crop], list[Crop]]:
        try:
            queries, gallery = self._divide(self._read())
            check_cameras([*queries, *gallery], _NO_CAMERAS)
            return queries, gallery
        except (OSError, ValueError) as error:
            if self._legacy:
                with suppress(OSError, ValueError):
                    crops = self._divide(read_legacy(self.root))
                    message = f"Scoring as the run's release did, but mind this: {error}"
                    print_log(message, "current", logging.WARNING)
                    return crops
            raise

    def _read(self) -> Parts:
        parts = read_splits(self.root, **self._options)
        _check_disjoint(parts)
        if self._cameras:
            return parts
        return {s: Reading(_without_cameras(crops), doubt) for s, (crops, doubt) in parts.items()}

    def _divide(self, parts: Parts) -> tuple[list[Crop], list[Crop]]:
        if self.split == "val" and "val" in parts:
            names = ("val", "val")
        elif "query" in parts and ("gallery" in parts or "test" in parts):
            names = ("query", "gallery" if "gallery" in parts else "test")
        elif name := next((name for name in ("test", "val") if name in parts), None):
            names = (name, name)
        elif "" in parts:
            names = ("", "")
        else:
            raise Unlabelled(f"{self.root} needs a test split, or both query and gallery.")
        self.scored_split = "test" if names[0] == "query" else names[0]
        queries, gallery = ([c for c in parts[n].crops if c.identity != UNKNOWN] for n in names)
        both = [*queries, *gallery]
        if unknown := [crop for crop in both if crop.identity is None]:
            raise Unlabelled(
                next(filter(None, (parts[name].doubt for name in names)), None)
                or "Testing needs identities, from one folder per identity, names like "
                f"Market-1501's or an identity column; {unknown[0]} has none."
            )
        if len({crop.identity for crop in gallery}) < 2:
            raise Unlabelled(
                f"The images to be searched in {self.root} have no two identities, so any ranking "
                "would be right."
            )
        if names[0] == "":
            message = f"{self.root} has no test split: scoring all its images, trained on or not."
            print_log(message, "current", logging.WARNING)
        if all(crop.identity == crop.tracklet for crop in both):  # no track passes two cameras
            return _without_cameras(queries), _without_cameras(gallery)
        return queries, gallery


def _without_cameras(crops: list[Crop]) -> list[Crop]:
    return [crop._replace(camera=None) for crop in crops]


def _check_disjoint(parts: Parts) -> None:
    """Queries may be in the gallery, and the boxes of one frame in different splits."""
    by_box: dict[Box | None, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for split, (crops, _) in parts.items():
        for crop in crops:
            by_box[crop.box][split if split in ("train", "val") else "test"].append(crop.path)
    for splits in by_box.values():
        check_disjoint(splits)
