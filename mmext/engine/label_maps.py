"""mmseg's loading of masks, through our reader."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.registry import TRANSFORMS

from mmext.data.legends import Legend, find_legend
from mmext.data.masked_images import MaskedImage, count_pixels, is_binary, region_counts
from mmext.data.masks import IGNORE, WHITE
from mmext.engine.transforms import check_arguments


@TRANSFORMS.register_module()
class LoadLabelMap:
    """mmseg's ``LoadAnnotations`` through our readers, which check and turn a mask.

    Attributes:
        legend: What a mask's values or colours stand for.
        binary: White is the one class, instead of being ignored.
    """

    legend = Legend.of(range(1, IGNORE))
    binary = False

    def __init__(self, reduce_zero_label: bool | None = None, **arguments: Any) -> None:
        check_arguments("LoadAnnotations", arguments)
        self.reduce_zero_label = reduce_zero_label

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        if self.reduce_zero_label not in (None, results["reduce_zero_label"]):
            raise ValueError("Set reduce_zero_label on the data set, not on LoadAnnotations.")
        mask = self.masked_image(results).read(self.legend).astype(np.uint8)  # -1 becomes IGNORE
        return dict(results, gt_seg_map=_renamed(results)[mask], seg_fields=["gt_seg_map"])

    def masked_image(self, row: dict[str, Any]) -> MaskedImage:
        """Return what a data set's row says of its mask."""
        image = row.get("masked_image") or MaskedImage(row["img_path"], row["seg_map_path"])
        return replace(image, label=1, foreground=WHITE) if self.binary else image


def fit_label_maps(dataset: Any) -> None:
    """Tell the ``LoadLabelMap`` in a data set's pipeline, if any, what its masks may hold.

    The data set gains ``class_counts``, which mmseg's lack.

    Raises:
        ValueError: If no mask shows a class.
    """
    for step in getattr(getattr(dataset, "pipeline", None), "transforms", ()):
        if not isinstance(step, LoadLabelMap):
            continue
        rows = [dataset.get_data_info(index) for index in range(len(dataset))]
        if hasattr(dataset, "legend"):
            step.legend = dataset.legend
        elif dataset.label_map is None:
            step.legend = _legend_of(dataset)
            step.binary = is_binary([step.masked_image(row) for row in rows], step.legend)
        if all(_is_blank(step.masked_image(row), step.legend) for row in rows):
            raise ValueError(
                f"None of the {len(rows)} masks in {dataset.data_root} shows a class other than "
                f"0. {IGNORE} marks ignored pixels, unless classes has only two names."
            )
        dataset.class_counts = partial(_class_counts, dataset, step)


def _is_blank(image: MaskedImage, legend: Legend) -> bool:
    try:
        return not (image.read(legend) > 0).any()
    except ValueError:  # named when its sample is loaded, so that a check goes on to the others
        return False


def _legend_of(dataset: Any) -> Legend:
    """The classes are those of the values from 0, unless a legend has them under other values."""
    classes = dataset.metainfo["classes"]
    given = Legend.of(["", *classes] if dataset.reduce_zero_label else classes, from_zero=True)
    found = find_legend(Path(dataset.data_root)) if dataset.data_root else None
    if found and found.colours and set(given.names) <= set(found.names):
        return found.select(given.names)
    return given


def _renamed(row: dict[str, Any]) -> np.ndarray:
    """Return the label that training gives each of a mask's."""
    labels = np.arange(256, dtype=np.uint8)
    if row["reduce_zero_label"]:
        labels[:IGNORE] -= 1
    return np.array([(row.get("label_map") or {}).get(i, i) for i in labels.tolist()], np.uint8)


def _class_counts(dataset: Any, step: LoadLabelMap) -> dict[str, tuple[int, int]]:
    rows = [dataset.get_data_info(index) for index in range(len(dataset))]
    pixels = count_pixels([step.masked_image(row) for row in rows], step.legend)
    classes = dataset.metainfo["classes"]
    merging = _renamed(rows[0])[: pixels.shape[1], None] == np.arange(len(classes))
    return region_counts(classes, pixels @ merging)
