"""A re-ID model as the ``reid`` of mmdet's DeepSORT and StrongSORT."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from mmdet.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional as F

from mmext.io.onnx import Normalised
from mmext_spcl.apis import ReIDInferencer

_PRETRAINED = ("Pretrained", {"type", "checkpoint"})
_ROUNDING = 2.0  # in grey levels


@MODELS.register_module()
class TrackerReID(nn.Module):
    """Turns a tracker's crops into unit features. The tracker's threshold must suit those.

    The weights are loaded at once, since mmdet's tracking scripts never call ``init_weights``.

    Args:
        init_cfg: ``dict(type="Pretrained", checkpoint=...)``, with a checkpoint, a run's work
            directory or a backbone's name. Default: the default backbone.
        crops: Some crops of yours, on which an untrained backbone is whitened.
        mean: With which the tracker has normalised the crops, in their channel order, like ``std``.
        rgb: Whether that order is RGB. mmdet's configs give RGB in ImageNet's normalisation.
        config: See ``ReIDInferencer``, also for ``overrides``.

    Attributes:
        head: Where the trackers look up the width, for a frame with no detections.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        init_cfg: Mapping[str, Any] | None = None,
        crops: str | None = None,
        mean: Sequence[float] = (123.675, 116.28, 103.53),
        std: Sequence[float] = (58.395, 57.12, 57.375),
        rgb: bool = True,
        config: str | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if init_cfg and (init_cfg.get("type"), set(init_cfg)) != _PRETRAINED:
            raise ValueError(f"init_cfg takes type='Pretrained' and a checkpoint; got {init_cfg}.")
        weights = init_cfg["checkpoint"] if init_cfg else None
        inferencer = ReIDInferencer(weights, config, overrides=overrides)
        if crops is not None:
            inferencer = inferencer.whitened_on(crops)
        elif inferencer.needs_whitening:
            raise ValueError(
                "To an untrained backbone all crops look alike until it is whitened. Set "
                "model.reid.crops to some crops of yours, or model.reid.init_cfg.checkpoint to a "
                "trained model."
            )
        self.network = Normalised(inferencer.model, inferencer.preprocessor).eval()
        example = inferencer.random_images(1)
        self.size, self.rgb = example.shape[2:], rgb
        self.head = SimpleNamespace(out_channels=self.network(example).shape[1])
        self.register_buffer("mean", torch.tensor(mean).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(3, 1, 1), persistent=False)
        self.cpu()  # the tracker moves it with its other parts

    @torch.no_grad()
    def forward(self, inputs: Tensor, mode: str = "tensor") -> Tensor:
        """Return the (N, C) features of (N, 3, H, W) crops."""
        if not len(inputs):
            return inputs.new_zeros(0, self.head.out_channels)
        pixels = inputs.float() * self.std + self.mean
        if ((pixels - 127.5).abs() > 127.5 + _ROUNDING).any():
            raise ValueError(
                "The tracker's crops are not normalised as model.reid.mean and std say. Give it "
                "those of model.data_preprocessor, and rgb. If that does not normalise, as for "
                "YOLOX, they are mean=(0, 0, 0), std=(1, 1, 1) and rgb=False."
            )
        if pixels.shape[2:] != self.size:
            pixels = F.interpolate(pixels, self.size, mode="bicubic", antialias=True).clamp(0, 255)
        return self.network(pixels if self.rgb else pixels.flip(1)).float()

    def train(self, mode: bool = True) -> "TrackerReID":
        return super().train(False)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        """mmdet's ``--reid`` would only warn that no key fits, and go on with the old weights."""
        if not prefix and not any(key.startswith("network.") for key in state_dict):
            raise ValueError("Give these weights as model.reid.init_cfg.checkpoint instead.")
        super()._load_from_state_dict(state_dict, prefix, *args)
