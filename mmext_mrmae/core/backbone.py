"""The encoder as the ``ConvMAE`` of configs, which loads its own starting weights."""

from typing import Any

from mmext.backbones.base import logger
from mmext.io.checkpoints import find_checkpoint
from mmext.io.weights import load_weights
from mmext.messages import name_some
from mmext_mrmae.core.checkpoint import CLASS_TOKEN_NOTE, read_backbone
from mmext_mrmae.core.dense import NEW_PARAMETERS, DenseConvViT
from mmext_mrmae.core.encoder import ConvViT


# mmseg's layer decay would accept a class with "MAE" in its name, and set wrong learning rates.
class ConvViTBackbone(ConvViT):
    """``ConvViT`` for OpenMMLab configs; see it for the other arguments.

    Args:
        dense: Makes it a ``DenseConvViT``, with these settings.
        init_cfg: ``dict(type='Pretrained', checkpoint=...)``, with a file (ours or the authors')
            or a run's work directory. ``prefix`` is found from the keys unless it is given.
            Unlike mmengine's, this load is strict.
    """

    is_init = False

    def __new__(cls, *args: Any, dense: object = None, **kwargs: Any) -> "ConvViTBackbone":
        return super().__new__(cls if dense is None else DenseConvViTBackbone)

    def __init__(self, *args: Any, init_cfg: dict[str, Any] | None = None, **kwargs: Any) -> None:
        if kwargs.get("dense") is None:
            kwargs.pop("dense", None)
        super().__init__(*args, **kwargs)
        if init_cfg is not None and not (
            isinstance(init_cfg, dict)
            and init_cfg.get("type", "Pretrained") == "Pretrained"
            and "checkpoint" in init_cfg
            and init_cfg.keys() <= {"type", "checkpoint", "prefix", "map_location", "_scope_"}
        ):
            raise ValueError(
                f"init_cfg must be dict(type='Pretrained', checkpoint=...); got {init_cfg}."
            )
        self.init_cfg = init_cfg

    def init_weights(self) -> None:
        """Load the checkpoint, if there is one. Random weights are set on construction."""
        if self.is_init:
            return
        init_cfg = self.init_cfg or {}
        if init_cfg.get("checkpoint") is None:
            logger.info("The ConvMAE backbone starts from random weights.")
        else:
            path = init_cfg["checkpoint"]
            try:
                state = read_backbone(path, init_cfg.get("prefix"), self.arch.num_heads)
            except FileNotFoundError as error:
                raise FileNotFoundError(
                    f"{error} Set checkpoint to the pre-trained weights, or to None to train from "
                    "random ones."
                ) from None
            path = path if "://" in str(path) else find_checkpoint(path)
            new = {
                key: value
                for key, value in self.state_dict().items()
                if key not in state and any(part in key for part in NEW_PARAMETERS)
            }
            load_weights(self, {**state, **new}, path)
            logger.info(f"Loaded all {len(state)} backbone tensors from {path}")
            if new:
                logger.info(f"New in the backbone: {name_some(new, len(new))}")
            if self.cls_token is not None:
                logger.info(CLASS_TOKEN_NOTE)
        self.is_init = True


class DenseConvViTBackbone(ConvViTBackbone, DenseConvViT):
    """What ``ConvViTBackbone(dense=...)`` builds."""
