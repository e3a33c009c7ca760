"""PASCAL-5i, COCO-20i and FSS-1000, as they unpack. ``split`` is ``train``, ``val`` or ``test``."""

import json
import pickle
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from mmseg.datasets import COCOStuffDataset, PascalVOCDataset
from mmseg.registry import DATASETS
from PIL import Image
from pycocotools import mask as rle

from mmext.data.files import find_images, warn_skipped
from mmext.data.masks import align
from mmext_svf.datasets.collection import Collection, Item, check_fold, read_lines


@DATASETS.register_module()
class Pascal5i(Collection):
    """``data_root`` is ``VOC2012``, with ``SegmentationClassAug`` and SBD's ``train_noval.txt``."""

    min_pixels = 2048

    def __init__(self, data_root: str, split: str, fold: int) -> None:
        check_fold(fold, self.folds)
        super().__init__(
            PascalVOCDataset.METAINFO["classes"][1:], range(5 * fold + 1, 5 * fold + 6)
        )
        self.root = Path(data_root).expanduser()
        self.lists = ("train", "train_noval") if split == "train" else ("val",)

    def list_items(self) -> list[Item]:
        paths = [self.root / "ImageSets" / "Segmentation" / f"{name}.txt" for name in self.lists]
        for path in paths:
            if not path.is_file():
                raise FileNotFoundError(
                    f"No {path}. data_root is the folder VOC2012; train_noval.txt comes from SBD."
                )
        return [
            Item(
                f"{self.root}/JPEGImages/{name}.jpg", f"{self.root}/SegmentationClassAug/{name}.png"
            )
            for name in sorted({name for path in paths for name in read_lines(path)})
        ]


@dataclass(frozen=True)
class _Instances(Item):
    """A picture whose label map is painted from COCO's annotations, later ones on top."""

    packed: bytes = b""  # pickled, since forked workers would copy nested lists page by page

    def read(self, classes: int) -> np.ndarray:
        height, width, instances = pickle.loads(self.packed)
        labels = np.zeros((height, width), np.uint8)
        for label, outline in instances:
            if isinstance(outline, list):
                polygons = [points for points in outline if len(points) >= 6]
                if not polygons:
                    continue
                outline = rle.merge(rle.frPyObjects(polygons, height, width))
            elif isinstance(outline["counts"], list):
                outline = rle.frPyObjects(outline, height, width)
            labels[rle.decode(outline) > 0] = label
        return np.asarray(align(Image.fromarray(labels), self.picture, f"A mask in {self.mask}"))


@DATASETS.register_module()
class Coco20i(Collection):
    """``data_root`` holds ``train2014``, ``val2014`` and ``annotations``.

    Args:
        masks: ``png`` reads ``annotations/train2014/*.png``; ``json`` paints them from
            ``instances_train2014.json``. Default: the PNGs if their folder exists.
    """

    min_pixels = 2048

    def __init__(self, data_root: str, split: str, fold: int, masks: str | None = None) -> None:
        check_fold(fold, self.folds)
        if masks not in (None, "png", "json"):
            raise ValueError(f"masks must be 'png' or 'json'; got '{masks}'.")
        super().__init__(COCOStuffDataset.METAINFO["classes"][:80], range(fold + 1, 81, 4))
        self.root = Path(data_root).expanduser()
        self.part = "train2014" if split == "train" else "val2014"
        self.masks = masks

    def list_items(self) -> list[Item]:
        pictures, pngs = self.root / self.part, self.root / "annotations" / self.part
        if self.masks == "png" or (self.masks is None and pngs.is_dir()):
            return [
                Item(str(pictures / Path(name).with_suffix(".jpg")), str(pngs / name))
                for name in find_images(pngs)
            ]
        path = self.root / "annotations" / f"instances_{self.part}.json"
        if not path.is_file():
            raise FileNotFoundError(f"Found neither {path} nor a folder of masks {pngs}.")
        coco = json.loads(path.read_bytes())
        ids = sorted(category["id"] for category in coco["categories"])
        if len(ids) != len(self.classes):
            raise ValueError(f"{path} has {len(ids)} categories; COCO has {len(self.classes)}.")
        labels = {category: i + 1 for i, category in enumerate(ids)}
        instances = defaultdict(list)
        for row in coco["annotations"]:
            instances[row["image_id"]].append((labels[row["category_id"]], row["segmentation"]))
        return [
            _Instances(
                str(pictures / row["file_name"]),
                str(path),
                packed=pickle.dumps((row["height"], row["width"], instances[row["id"]])),
            )
            for row in sorted(coco["images"], key=lambda row: row["file_name"])
            if row["id"] in instances
        ]


@DATASETS.register_module()
class Fss1000(Collection):
    """``data_root`` holds a folder per class, and HSNet's ``splits/{trn,val,test}.txt``."""

    folds = 1

    def __init__(self, data_root: str, split: str, fold: int = 0) -> None:
        check_fold(fold, self.folds)
        self.root = Path(data_root).expanduser()
        if not (self.root / "splits").is_dir():
            raise FileNotFoundError(
                f"No {self.root / 'splits'}. Copy FSS-1000's class lists there, from "
                "data/splits/fss of github.com/juhongm999/hsnet."
            )
        lists = {
            part: read_lines(self.root / "splits" / f"{name}.txt")
            for part, name in dict(train="trn", val="val", test="test").items()
        }
        classes = [name for names in lists.values() for name in names]
        labels = {part: [classes.index(name) + 1 for name in lists[part]] for part in lists}
        held_out = labels["val"] + labels["test"] if split == "train" else labels[split]
        super().__init__(classes, held_out, labels["train"])
        self.own = labels[split]

    def list_items(self) -> list[Item]:
        items = []
        for label, name in zip(self.own, self.names(self.own), strict=True):
            for number in range(1, 11):
                stem = self.root / name / str(number)
                item = Item(f"{stem}.jpg", f"{stem}.png", label)
                if (name, number) == ("peregine_falcon", 8):  # a known fault of the data set
                    warn_skipped(self.root, [item.mask], "no masks")
                else:
                    items.append(item)
        return items
