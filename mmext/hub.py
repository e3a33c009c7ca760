"""Pre-trained weights by name, URL or path."""

import timm
import torch
from torch import Tensor

from mmext.weights import read_weights, weights_of


def pretrained_weights(name: str, pretrained: bool | str) -> dict[str, Tensor]:
    """Download the timm model ``name`` if ``pretrained`` is True, or else read that path or URL."""
    if pretrained is True:
        return timm.create_model(name, pretrained=True).state_dict()
    source = str(pretrained)
    if "://" in source:
        downloaded = torch.hub.load_state_dict_from_url(source, None, "cpu", weights_only=True)
        return weights_of(downloaded, source)
    return read_weights(source)
