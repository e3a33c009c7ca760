"""Loading a box of a frame where a pipeline would load a whole image."""

from collections.abc import Iterable, Sequence
from typing import Any

from mmcv.transforms import LoadImageFromFile
from mmengine.dataset import Compose

from mmext.data.crops import Crop, Cutter
from mmext.engine.transforms import LoadPicture


def cut_boxes(pipelines: Sequence[Compose], crops: Iterable[Crop]) -> None:
    """Have the pipelines load each sample's ``box``, if any of ``crops`` has one."""
    if not (boxed := [crop for crop in crops if crop.box]):
        return
    load = _LoadCrop(Cutter(boxed))
    for steps in (pipeline.transforms for pipeline in pipelines if pipeline.transforms):
        if not isinstance(steps[0], LoadImageFromFile | LoadPicture | _LoadCrop):
            raise ValueError("To crop frames, the pipeline must start with LoadImageFromFile.")
        steps[0] = load


class _LoadCrop:
    def __init__(self, cut: Cutter) -> None:
        self.cut = cut

    def __call__(self, results: dict[str, Any]) -> dict[str, Any]:
        image = self.cut(Crop(results["img_path"], box=results["box"]))
        return dict(results, img=image, img_shape=image.shape[:2], ori_shape=image.shape[:2])
