"""Any model of timm or open_clip as a backbone that gives one vector for an image."""

from typing import Any

from torch import Tensor

from mmext.backbones.base import NamedBackbone
from mmext.backbones.general import EmbeddingBackbone
from mmext.backbones.vit import NoPlainViTError, ViTBackbone
from mmext.io.checkpoints import StrPath


class ClassTokenViT(ViTBackbone):
    """A ViT whose embedding is its class token.

    Args:
        frozen_patches: Leave the patch projection as it is, which steadies training.
    """

    def __init__(
        self,
        name: str,
        pretrained: bool | StrPath = True,
        frozen_patches: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(name, pretrained, **kwargs)
        self.patch_embed.requires_grad_(not frozen_patches)

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.encode(images, [-1])[0][0],)


def embedding_backbone(name: str, **kwargs: Any) -> NamedBackbone:
    """The ``PretrainedBackbone`` of models that read one vector, by name."""
    try:
        return ClassTokenViT(name, **kwargs)
    except NoPlainViTError:
        return EmbeddingBackbone(name, **kwargs)
