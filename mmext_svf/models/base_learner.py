"""The head of BAM's PSPNet."""

from typing import Any

from mmcv.cnn import ConvModule
from mmseg.models.decode_heads.psp_head import PPM, PSPHead
from mmseg.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class BaseLearnerHead(PSPHead):
    """mmseg's PSP head, with each pooled branch a quarter as wide as the input, as in BAM.

    Args:
        num_classes: Background and base classes. ``auto`` follows the weights that are loaded.
    """

    out_channels: int
    conv_seg: nn.Conv2d

    def __init__(
        self, in_channels: int, channels: int = 512, num_classes: int | str = "auto", **kwargs: Any
    ) -> None:
        self._follows_weights = num_classes == "auto"
        super().__init__(
            in_channels=in_channels,
            channels=channels,
            num_classes=3 if self._follows_weights else num_classes,
            **{
                "norm_cfg": dict(type="BN"),
                "align_corners": True,
                "loss_decode": dict(type="CrossEntropyLoss", avg_non_ignore=True),
                **kwargs,
            },
        )
        layers = dict(conv_cfg=self.conv_cfg, norm_cfg=self.norm_cfg, act_cfg=self.act_cfg)
        branches = len(self.pool_scales)
        width = in_channels // branches
        self.psp_modules = PPM(
            self.pool_scales, in_channels, width, align_corners=self.align_corners, **layers
        )
        self.bottleneck = ConvModule(
            in_channels + branches * width, channels, 3, padding=1, **layers
        )

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        bias = state_dict.get(f"{prefix}conv_seg.bias")
        if self._follows_weights and bias is not None and len(bias) != self.out_channels:
            self.num_classes = self.out_channels = len(bias)
            old = self.conv_seg.weight
            self.conv_seg = nn.Conv2d(self.channels, len(bias), 1).to(old)
            self.conv_seg.requires_grad_(old.requires_grad)
        super()._load_from_state_dict(state_dict, prefix, *args)
