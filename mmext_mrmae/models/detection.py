"""The parts of Mask R-CNN that must stay in fp32 under mixed precision. They need mmdet."""

from collections.abc import Sequence
from typing import Any

from mmdet.models import RPNHead, SingleRoIExtractor
from mmdet.registry import MODELS
from torch import Tensor


@MODELS.register_module()
class FloatRoIExtractor(SingleRoIExtractor):
    """Pools in fp32. mmcv's RoIAlign has no bf16, and mmdet would round the boxes to it."""

    def forward(self, feats: Sequence[Tensor], *args: Any, **kwargs: Any) -> Tensor:
        return super().forward([x.float() for x in feats[: self.num_inputs]], *args, **kwargs)


@MODELS.register_module()
class FloatRPNHead(RPNHead):
    """Returns fp32, since anchors and proposals take the type of its outputs."""

    def forward_single(self, x: Tensor) -> tuple[Tensor, Tensor]:
        scores, deltas = super().forward_single(x)
        return scores.float(), deltas.float()
