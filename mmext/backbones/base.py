"""What every backbone reports, and how it gets its weights."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mmext.backbones.factory import HEADS, pretrained_weights
from mmext.io.checkpoints import StrPath
from mmext.io.weights import load_weights

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)

logger = logging.getLogger(__name__)


class Backbone(nn.Module):
    """Turns RGB images, in ImageNet's normalisation, into a tuple of features.

    Attributes:
        channels: Of each output.
        strides: The pixels between two cells of each output, or of the map that it sums up.
        mean: The input mean of its weights, for RGB in [0, 1]. It converts its inputs itself.
        std: Their input standard deviation.
        is_loaded: Whether ``init_weights`` or a state dict has replaced all its random weights.
    """

    channels: tuple[int, ...]
    strides: tuple[int, ...]
    mean: Sequence[float] = IMAGENET_MEAN
    std: Sequence[float] = IMAGENET_STD
    is_loaded = False

    def __init__(self) -> None:
        super().__init__()
        self.register_load_state_dict_post_hook(Backbone._note_load)

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        *_, missing, _, errors = args  # the whole model's lists, which our layers will add to
        self._faults = [(faults, len(faults)) for faults in (missing, errors)]
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _note_load(self, _: object) -> None:
        new = [fault for faults, known in self._faults for fault in faults[known:]]
        self.is_loaded |= all(fault.endswith("num_batches_tracked") for fault in new)


class NamedBackbone(Backbone):
    """A backbone from the factory. Its weights are random until ``init_weights``.

    Args:
        name: The model with its tag, such as ``resnet50.tv_in1k``. See ``resolve``.
        pretrained: True downloads the weights that ``name`` names. A path, URL or work directory
            is read instead. False keeps random weights.
    """

    scale: Tensor
    shift: Tensor

    def __init__(self, name: str, pretrained: bool | StrPath) -> None:
        super().__init__()
        self.name, self.pretrained = name, pretrained

    def init_weights(self) -> None:
        if not self.pretrained:
            logger.info("%s starts from random weights.", self.name)
            return
        source = self.name if self.pretrained is True else self.pretrained
        state = self.read_pretrained()
        load_weights(self, state, source)
        logger.info("Loaded all %d backbone tensors from %s", len(state), source)

    def read_pretrained(self) -> dict[str, Tensor]:
        """Return the weights that ``pretrained`` names, under this backbone's keys."""
        state = pretrained_weights(self.name, self.pretrained)
        return {key: value for key, value in state.items() if not key.startswith(HEADS)}

    def use_normalisation(self, settings: Mapping[str, Any]) -> None:
        """Take ``mean`` and ``std`` from timm's settings, for ``normalise`` to convert to."""
        self.mean, self.std = tuple(settings["mean"]), tuple(settings["std"])
        values = torch.tensor([self.mean, self.std, IMAGENET_MEAN, IMAGENET_STD])
        mean, std, usual_mean, usual_std = values.view(4, 3, 1, 1)
        self.register_buffer("scale", usual_std / std, persistent=False)
        self.register_buffer("shift", (usual_mean - mean) / std, persistent=False)

    def normalise(self, images: Tensor) -> Tensor:
        return images * self.scale + self.shift
