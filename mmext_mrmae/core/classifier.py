"""The classifier: pooling and a linear layer after the backbone."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from mmext.backbones.base import IMAGENET_MEAN, IMAGENET_STD
from mmext_mrmae.core.layers import TOKEN_NORM_EPS

DEFAULT_PREPROCESSOR: dict[str, Any] = {
    "type": "ClsDataPreprocessor",
    "mean": [255 * value for value in IMAGENET_MEAN],
    "std": [255 * value for value in IMAGENET_STD],
    "to_rgb": True,
}


class MeanNormNeck(nn.Module):
    """The mean of the last stage's tokens, layer-normalised."""

    def __init__(self, in_channels: int, affine: bool = True) -> None:
        super().__init__()
        self.fc_norm = nn.LayerNorm(in_channels, TOKEN_NORM_EPS, elementwise_affine=affine)

    def forward(self, stages: Sequence[Tensor]) -> tuple[Tensor]:
        channels = stages[-1].shape[1]
        if (channels,) != self.fc_norm.normalized_shape:
            raise ValueError(
                f"The backbone gives {channels} channels: set in_channels of the neck and of the "
                f"head to that, not to {self.fc_norm.normalized_shape[0]}."
            )
        return (self.fc_norm(stages[-1].mean(dim=(2, 3))),)


class LinearHead(nn.Module):
    """mmpretrain's ``LinearClsHead``, without what only training reads."""

    def __init__(
        self, num_classes: int, in_channels: int, loss: Any = None, init_cfg: Any = None
    ) -> None:
        super().__init__()
        self.fc = nn.Linear(in_channels, num_classes)

    def forward(self, features: Sequence[Tensor]) -> Tensor:
        return self.fc(features[-1])


class Classifier(nn.Module):
    """Under the keys of mmpretrain's ``ImageClassifier``. Without a head it gives only features."""

    def __init__(self, backbone: nn.Module, neck: nn.Module, head: nn.Module | None) -> None:
        super().__init__()
        self.backbone, self.neck = backbone, neck
        self.head: Any = head

    def features(self, images: Tensor) -> Tensor:
        return self.neck(self.backbone(images))[-1]

    def forward(self, images: Tensor) -> Tensor:
        """Return the probabilities of the classes, or without a head the features."""
        if self.head is None:
            return self.features(images)
        return self.head(self.neck(self.backbone(images))).softmax(1)
