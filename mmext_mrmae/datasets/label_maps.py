"""A user's own images for semantic segmentation. It needs mmseg."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmseg.datasets import BaseSegDataset
from mmseg.registry import DATASETS

from mmext.data.legends import Legend
from mmext.data.mask_layouts import find_layout
from mmext.data.masked_images import count_pixels
from mmext.data.masks import IGNORE
from mmext.data.split_lists import check_apart, take_split


@DATASETS.register_module()
class LabelMapFolder(BaseSegDataset):
    """A folder in any layout that ``find_layout`` reads. Without splits, a fifth is held out.

    Args:
        split: ``train``, ``val`` or ``test``.
        classes: Names for the values from 0. Where the files name the classes, it picks from
            those. Default: the files' or the folders' names, after a background.
        foreground: The class's value or colour in masks of one class each, such as ``#000000``.
        format, crowds, skip_invalid: See ``AnnotationReader``.
    """

    def __init__(
        self,
        data_root: str,
        split: str,
        classes: Sequence[str] | None = None,
        foreground: int | str | None = None,
        format: str | None = None,
        crowds: str | None = None,
        skip_invalid: bool = False,
        **kwargs: Any,
    ) -> None:
        root = Path(str(data_root)).expanduser()
        if isinstance(classes, str):
            classes = ["background", classes]
        given = Legend.of(classes, from_zero=True) if classes else None
        options = dict(format=format, crowds=crowds, skip_invalid=skip_invalid)
        self.split = split
        self.layout = find_layout(root, split, given, foreground, **options)
        self.legend = self.layout.legend
        if len(self.legend.names) >= IGNORE:
            raise ValueError(f"At most {IGNORE} classes fit in a label map: pick some as classes.")
        names = (self.legend.background or "background", *self.legend.names)
        super().__init__(data_root=str(root), metainfo=dict(classes=names), **kwargs)

    def load_data_list(self) -> list[dict[str, Any]]:
        check_apart(self.layout.parts)
        images = self.layout.labelled(take_split(self.layout.parts, self.split))
        pixels = count_pixels(images, self.legend)  # names every bad mask before the first step
        listed_from_one = self.legend.values and self.legend.background is None
        if self.split == "train" and listed_from_one and not pixels[:, [-1]].nnz:
            raise ValueError(
                f"No mask shows {self.legend.names[-1]}, so the names in {self.legend.file} may "
                "start at the value 0 instead of 1. Set classes to the names from 0."
            )
        common = dict(label_map=None, reduce_zero_label=False)
        return [
            dict(common, img_path=i.path, seg_map_path=i.mask, masked_image=i, seg_fields=[])
            for i in images
        ]
