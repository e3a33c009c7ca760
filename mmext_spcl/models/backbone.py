"""The ResNet as a registered backbone, with its ImageNet weights."""

from typing import Any

from mmdet.registry import MODELS
from mmengine.logging import print_log

from mmext.io.weights import load_weights, pretrained_weights
from mmext_spcl.core.checkpoint import fit_to
from mmext_spcl.core.network import StridedResNet


@MODELS.register_module()
class ReIDResNet(StridedResNet):
    """``StridedResNet`` for OpenMMLab configs; see it for the other arguments.

    Args:
        pretrained: True downloads the weights that ``name`` names. A path or URL is read instead,
            with torchvision's keys or IBN-Net's. False keeps random weights.
    """

    def __init__(
        self,
        name: str = "resnet50.tv_in1k",
        ibn: bool = False,
        pretrained: bool | str = True,
        **kwargs: Any,
    ) -> None:
        if ibn and pretrained is True:
            raise ValueError("timm has no IBN-a weights: set pretrained to their path or URL.")
        super().__init__(name, ibn, **kwargs)
        self.name = name
        self.pretrained = pretrained

    def init_weights(self) -> None:
        if not self.pretrained:
            print_log("The ResNet starts from random weights.", "current")
            return
        source = self.name if self.pretrained is True else str(self.pretrained)
        state = pretrained_weights(self.name, self.pretrained)
        state = {key: value for key, value in state.items() if not key.startswith("fc.")}
        load_weights(self, fit_to(state, self.state_dict()), source)
        print_log(f"Loaded all {len(state)} backbone tensors from {source}", "current")
