"""Annotated objects for mmdet, in any format, with classes known by name. It needs mmdet."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

from mmdet.datasets import BaseDetDataset, CocoDataset
from mmdet.registry import DATASETS
from mmengine.logging import print_log

from mmext.data.annotations import (
    AnnotatedImage,
    AnnotationReader,
    Annotations,
    find_annotations,
    read_annotations,
)
from mmext.data.annotations.objects import class_name
from mmext.data.split_lists import check_apart, take_split
from mmext.data.splits import SPLITS
from mmext.messages import ManyProblems, name_some

_COCO_CLASSES = CocoDataset.METAINFO["classes"]


@DATASETS.register_module()
class NamedCocoDataset(BaseDetDataset):
    """Objects whose labels follow the order of ``classes``.

    mmdet's own data set follows the file's order, and passes over a misspelt name and any object
    that it cannot use.

    Args:
        classes: The names to detect; ``None`` takes the annotations'. Default: COCO's.
        ann_file: A COCO file, or a folder of annotations in any format. ``train.json``,
            ``val.json`` and ``test.json`` stand for that split of ``data_root``, in any layout.
        format, crowds: See ``AnnotationReader``.
        skip_invalid: Likewise. Default: only for COCO itself, which has a few empty boxes.
        allow_overlap: Accept training images in another split.
    """

    released_options: ClassVar[dict[str, Any]] = dict(skip_invalid=True, allow_overlap=True)

    def __init__(
        self,
        classes: Sequence[str] | str | None = _COCO_CLASSES,
        ann_file: str = "train.json",
        data_root: str = "",
        data_prefix: dict[str, str] | None = None,
        format: str | None = None,
        crowds: str | None = None,
        skip_invalid: bool | None = None,
        allow_overlap: bool = False,
        **kwargs: Any,
    ) -> None:
        names = [classes] if isinstance(classes, str | int) else classes or []
        source: dict[str, Any] = dict(
            data_root=str(data_root or ""),
            ann_file=str(ann_file),
            images=(data_prefix or {}).get("img", ""),
            names=tuple(map(str, names)),
            format=format,
            crowds=crowds,
            skip_invalid=classes is _COCO_CLASSES if skip_invalid is None else skip_invalid,
            allow_overlap=allow_overlap,
        )
        # mmdet's inferencer builds the test set lazily, where the data may be long gone.
        waits = names or (kwargs.get("lazy_init") and kwargs.get("test_mode"))
        self._annotations = None if waits else read_source(**source)
        found = self._annotations.classes if self._annotations else []
        metainfo = dict(classes=source["names"] or tuple(found), source=source)
        self.held_out = False
        super().__init__(data_root=str(data_root or ""), metainfo=metainfo, **kwargs)
        self._metainfo["palette"] = "coco" if classes is _COCO_CLASSES else "random"

    def load_data_list(self) -> list[dict[str, Any]]:
        found = self._annotations or read_source(**self._metainfo["source"])
        self._annotations, self.held_out = None, found.held_out  # loader workers need no copy
        classes = self._metainfo["classes"] = self._metainfo["classes"] or tuple(found.classes)
        names = [class_name(name) for name in classes]
        self._check_classes(found, names)
        labels = {name: label for label, name in enumerate(names)}
        if any(getattr(step, "with_mask", False) for step in self.pipeline.transforms):
            _check_outlines(found.images, labels)
        return [
            dict(
                img_path=image.path,
                img_id=image.id,
                height=image.height,
                width=image.width,
                instances=[
                    dict(
                        bbox=list(o.box),
                        bbox_label=labels[o.name],
                        ignore_flag=int(o.crowd),
                        mask=o.outline or [],
                    )
                    for o in image.objects
                    if o.name in labels
                ],
            )
            for image in found.images
        ]

    def filter_data(self) -> list[dict[str, Any]]:
        rules = {} if self.test_mode else self.filter_cfg or {}
        return [
            row
            for row in self.data_list
            if (row["instances"] or not rules.get("filter_empty_gt"))
            and min(row["width"], row["height"]) >= rules.get("min_size", 0)
        ]

    def class_counts(self) -> dict[str, tuple[int, int]]:
        """Return each class's images and objects. Crowds are neither trained on nor scored."""
        images: Counter[int] = Counter()
        objects: Counter[int] = Counter()
        for index in range(len(self)):
            instances = self.get_data_info(index)["instances"]
            labels = [found["bbox_label"] for found in instances if not found["ignore_flag"]]
            images.update(set(labels))
            objects.update(labels)
        return {name: (images[i], objects[i]) for i, name in enumerate(self._metainfo["classes"])}

    def _check_classes(self, found: Annotations, classes: Sequence[str]) -> None:
        if len(set(classes)) < len(classes):
            raise ValueError(f"classes must be distinct; got {list(classes)}.")
        if unknown := [
            name for name in classes if name not in {*found.classes, *found.category_ids}
        ]:
            raise ValueError(
                f"classes names {name_some(unknown)}, but the annotations have "
                f"{name_some(found.classes)}."
            )
        used = {o.name for image in found.images for o in image.objects if not o.crowd}
        # A file for a test server has no objects, but one to train or validate on must.
        split = self._metainfo["source"]["ann_file"].removesuffix(".json")
        if used.isdisjoint(classes) and (not self.test_mode or used or split == "val"):
            raise ValueError(f"The {len(found.images)} images of {split} show no object to detect.")
        if unused := sorted(used - set(classes)):
            message = f"Not in classes, so treated as background: {name_some(unused)}"
            print_log(message, "current", logging.WARNING)


def read_source(
    data_root: str, ann_file: str, images: str, allow_overlap: bool, **options: Any
) -> Annotations:
    """Read what ``NamedCocoDataset`` keeps as ``source`` in its metainfo. Images get unique ids."""
    root = Path(data_root).expanduser()
    options.update(root=root, images=root / images if images else None)
    split = ann_file.removesuffix(".json")
    if split in SPLITS and split != ann_file:
        found = _read_split(AnnotationReader(**options), split, allow_overlap)
    else:
        found = read_annotations(root / ann_file, **options)
    if len({image.id for image in found.images} - {None}) < len(found.images):
        for number, image in enumerate(found.images, 1):
            image.id = number
    return found


def _read_split(reader: AnnotationReader, split: str, allow_overlap: bool) -> Annotations:
    named = reader.root / f"{split}.json"
    has_train = (reader.root / "train.json").is_file()
    if named.is_file() and not has_train:
        return reader.read([named])
    splits = find_annotations(reader, test=split == "test")
    if has_train and len(splits) == 1:  # all of it is trained on, so nothing can be held out
        if split != "train":
            raise FileNotFoundError(f"There is a train.json, but no {named.absolute()}.")
        return splits["train"]
    parts = {name: found.images for name, found in splits.items()}
    if not allow_overlap:
        check_apart(parts)
    found = next(iter(splits.values()))
    held_out = len(parts) == 1 and split != "train"
    return replace(found, images=take_split(parts, split), held_out=held_out)


def _check_outlines(images: Sequence[AnnotatedImage], labels: dict[str, int]) -> None:
    problems = [
        f"A {found.name} in {image.path} has a box but no segmentation."
        for image in images
        for found in image.objects
        if found.name in labels and not (found.outline or found.crowd)
    ]
    if problems:
        first = (
            f"Objects with no segmentation, which Mask R-CNN needs: {len(problems)}. Boxes alone "
            "train faster-rcnn_convvit-tiny_1xb2-50e_own or its base version."
        )
        only_boxes = not any(found.outline for image in images for found in image.objects)
        raise ManyProblems([first] if only_boxes else [first, *problems])
