"""Layer-wise learning-rate decay for any toolbox's model with our backbone."""

from collections.abc import Callable
from typing import Any

from mmengine.registry import OPTIM_WRAPPER_CONSTRUCTORS
from mmpretrain.engine import LearningRateDecayOptimWrapperConstructor
from torch import nn


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class BackboneLayerDecay(LearningRateDecayOptimWrapperConstructor):
    """mmpretrain's constructor, asking the backbone for layers where the model cannot answer.

    ``paramwise_cfg`` may also list ``full_rate`` keys: parameters whose names hold one are not
    slowed.
    """

    def add_params(
        self,
        params: list[dict[str, Any]],
        module: nn.Module,
        prefix: str = "",
        get_layer_depth: Callable[[str], tuple[int, int]] | None = None,
    ) -> None:
        def ask_backbone(name: str) -> tuple[int, int]:
            backbone: Any = module.backbone
            layer, count = backbone.get_layer_depth(name, "backbone.")
            keys = self.paramwise_cfg.get("full_rate", ())
            at_full_rate = any(key in name for key in ([keys] if isinstance(keys, str) else keys))
            return count - 1 if at_full_rate else layer, count

        super().add_params(params, module, prefix, get_layer_depth or ask_backbone)
