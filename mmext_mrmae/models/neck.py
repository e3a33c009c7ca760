"""The classifier's pooling."""

from collections.abc import Sequence

from mmpretrain.registry import MODELS
from torch import Tensor, nn

from mmext_mrmae.core.layers import TOKEN_NORM_EPS


@MODELS.register_module()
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
