"""PASCAL-5i, COCO-20i and FSS-1000, as they unpack. ``split`` is ``train``, ``val`` or ``test``."""

from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from mmseg.datasets import COCOStuffDataset, PascalVOCDataset
from mmseg.registry import DATASETS

from mmext.data.annotations import read_annotations
from mmext.data.files import find_images, warn_skipped
from mmext.data.images import open_image
from mmext.data.legends import Legend
from mmext.data.masked_images import MaskedImage, OutlinedImage
from mmext.data.masks import upright_size
from mmext.data.text_files import read_lines
from mmext_svf.datasets.collection import Collection, check_fold


@DATASETS.register_module()
class Pascal5i(Collection):
    """``data_root`` is ``VOC2012``, with ``SegmentationClassAug`` and SBD's ``train_noval.txt``."""

    min_pixels = 2048

    def __init__(self, data_root: str, split: str, fold: int) -> None:
        check_fold(fold, self.folds)
        super().__init__(
            Legend.of(PascalVOCDataset.METAINFO["classes"]), range(5 * fold + 1, 5 * fold + 6)
        )
        self.root = Path(data_root).expanduser()
        self.lists = ("train", "train_noval") if split == "train" else ("val",)

    def list_items(self) -> list[MaskedImage]:
        paths = [self.root / "ImageSets" / "Segmentation" / f"{name}.txt" for name in self.lists]
        for path in paths:
            if not path.is_file():
                raise FileNotFoundError(
                    f"No {path}. data_root is the folder VOC2012; train_noval.txt comes from SBD."
                )
        return [
            MaskedImage(
                f"{self.root}/JPEGImages/{name}.jpg", f"{self.root}/SegmentationClassAug/{name}.png"
            )
            for name in sorted({name for path in paths for name in read_lines(path)})
        ]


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
        super().__init__(
            Legend.of(COCOStuffDataset.METAINFO["classes"][:80]), range(fold + 1, 81, 4)
        )
        self.root = Path(data_root).expanduser()
        self.part = "train2014" if split == "train" else "val2014"
        self.masks = masks

    def list_items(self) -> list[MaskedImage]:
        images, pngs = self.root / self.part, self.root / "annotations" / self.part
        if self.masks == "png" or (self.masks is None and pngs.is_dir()):
            return [
                MaskedImage(str(images / Path(name).with_suffix(".jpg")), str(pngs / name))
                for name in find_images(pngs)
            ]
        path = self.root / "annotations" / f"instances_{self.part}.json"
        if not path.is_file():
            raise FileNotFoundError(f"Found neither {path} nor a folder of masks {pngs}.")
        coco = read_annotations(path, images=images, skip_invalid=True)
        names = sorted(coco.category_ids, key=coco.category_ids.__getitem__)
        if len(names) != len(self.classes):
            raise ValueError(f"{path} has {len(names)} categories; COCO has {len(self.classes)}.")
        labels = {name: label for label, name in enumerate(names, 1)}
        return [
            OutlinedImage.of(replace(image, layered=True), labels)
            for image in sorted(coco.images, key=lambda image: image.path)
            if image.instances
        ]


@dataclass(frozen=True)
class _StretchedMask(MaskedImage):
    """FSS-1000's masks as HSNet reads them: some have another size, or are not binary."""

    def read(self, legend: Legend) -> np.ndarray:
        with open_image(self.mask) as mask:
            greys = np.asarray(mask.convert("L"))
        size, _ = upright_size(self.path)
        greys = cv2.resize(greys, size, interpolation=cv2.INTER_NEAREST)
        threshold = 128 if greys.max() > 1 else 1  # a copy of the data set may hold 0 and 1
        return (greys >= threshold).astype(np.int16) * self.label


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
        super().__init__(Legend(tuple(classes), {}), held_out, labels["train"])
        self.own = labels[split]

    def list_items(self) -> list[MaskedImage]:
        items: list[MaskedImage] = []
        for label, name in zip(self.own, self.names(self.own), strict=True):
            for number in range(1, 11):
                stem = self.root / name / str(number)
                item = _StretchedMask(f"{stem}.jpg", f"{stem}.png", label)
                if (name, number) == ("peregine_falcon", 8):  # a known fault of the data set
                    warn_skipped(self.root, [item.mask], "files that are not masks")
                else:
                    items.append(item)
        return items
