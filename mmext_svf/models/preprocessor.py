"""Moving a batch of episodes to the device and normalising its images."""

from typing import Any

from mmengine.model import BaseDataPreprocessor
from mmseg.registry import MODELS

from mmext_svf.core.canvas import EpisodeNormaliser


@MODELS.register_module()
class EpisodePreprocessor(EpisodeNormaliser, BaseDataPreprocessor):
    """Normalises the ``query`` and the ``supports``."""

    def __init__(self, *args: Any, non_blocking: bool = True, **kwargs: Any) -> None:
        super().__init__(*args, non_blocking=non_blocking, **kwargs)

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        data = BaseDataPreprocessor.cast_data(self, data)
        images = {key: self.normalise(data["inputs"][key]) for key in ("query", "supports")}
        return {**data, "inputs": {**data["inputs"], **images}}
