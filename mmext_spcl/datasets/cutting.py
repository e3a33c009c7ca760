"""Loading a box of a frame where a pipeline would load a whole image."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from mmcv.transforms import LoadImageFromFile
from mmengine.dataset import Compose

from mmext.data.crops import Crop, Cutter
from mmext.engine.transforms import LoadPicture


def cut_boxes(pipelines: Sequence[Compose], crops: Iterable[Crop]) -> None:
    """Have the pipelines load each sample's ``box``, if any of ``crops`` has one."""
    if not (boxed := [crop for crop in crops if crop.box]):
        return
    cut = Cutter(boxed)
    for steps in (pipeline.transforms for pipeline in pipelines if pipeline.transforms):
        if not isinstance(steps[0], LoadImageFromFile | LoadPicture):
            raise ValueError("To crop frames, the pipeline must start with LoadImageFromFile.")
        steps[0] = LoadCrop(cut, steps[0].to_float32)


class LoadCrop(LoadPicture):
    def __init__(self, cut: Cutter, to_float32: bool) -> None:
        super().__init__(to_float32)
        self.cut = cut

    def read(self, results: dict[str, Any]) -> np.ndarray:
        return self.cut(Crop(results["img_path"], box=results["box"]))
