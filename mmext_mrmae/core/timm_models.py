"""``convmae_tiny`` to ``convmae_huge`` in timm's registry. Importing this module adds them."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from timm.models import (
    FeatureInfo,
    build_model_with_cfg,
    generate_default_cfgs,
    register_model,
)
from torch import Tensor, nn

from mmext.io.weights import load_weights, read_weights
from mmext_mrmae.core.checkpoint import backbone_in
from mmext_mrmae.core.encoder import ConvViT
from mmext_mrmae.core.layers import TOKEN_NORM_EPS

_SIZES = ("tiny", "small", "base", "large", "huge")
_OUR_HEADS = {"fc_norm": "neck.fc_norm", "head": "head.fc"}

# timm reads this name. No weights are published; custom_load hands a file to load_pretrained.
default_cfgs = generate_default_cfgs(
    {
        f"convmae_{size}": dict(
            interpolation="bicubic", classifier="head", num_classes=1000, custom_load=True
        )
        for size in _SIZES
    }
)


class _TimmConvViT(ConvViT):
    """Loads our classifiers' and pre-training files and the authors', as well as its own."""

    def __init__(self, in_chans: int = 3, **kwargs: Any) -> None:
        if in_chans != 3:
            raise ValueError(f"ConvMAE takes RGB images; got in_chans={in_chans}.")
        super().__init__(**kwargs)
        stages = [
            dict(num_chs=width, reduction=math.prod(self.arch.strides[:i]), module=f"blocks{i}")
            for i, width in enumerate(self.arch.widths, 1)
        ]
        self.feature_info = FeatureInfo(stages, self.out_indices)

    def load_state_dict(self, state_dict: Mapping[str, Any], *args: Any, **kwargs: Any) -> Any:
        has_backbone = any(key.endswith("pos_embed") for key in state_dict)
        state = self._translated(state_dict, "The checkpoint") if has_backbone else state_dict
        return super().load_state_dict(state, *args, **kwargs)

    def load_pretrained(self, path: str) -> None:
        """As in timm, a classifier that is absent or has other classes starts anew."""
        state = self._translated(read_weights(path), path)
        for key, own in self.state_dict().items():
            if key.startswith("head.") and (key not in state or state[key].shape != own.shape):
                state[key] = own
        load_weights(self, state, path)

    def _translated(self, file: Mapping[str, Tensor], source: str) -> dict[str, Tensor]:
        state = backbone_in(file, source, None, self.arch.num_heads)
        for key, own in self.state_dict().items():
            part, _, name = key.partition(".")
            if part in _OUR_HEADS:
                # Pre-training has no fc_norm.
                default = own if part == "fc_norm" else None
                value = file.get(key, file.get(f"{_OUR_HEADS[part]}.{name}", default))
                if value is not None:
                    state[key] = value
        return state


class ConvMAEFeatures(_TimmConvViT):
    """What ``features_only=True`` gives: a list of the stages' maps."""

    def __init__(self, num_classes: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)

    def forward(self, images: Tensor) -> list[Tensor]:  # type: ignore[override]
        return list(super().forward(images))


class ConvMAEClassifier(_TimmConvViT):
    """The mean of the last stage's tokens, a layer norm and a linear layer."""

    def __init__(self, num_classes: int = 1000, drop_rate: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_features = self.head_hidden_size = self.channels[-1]
        self.fc_norm = nn.LayerNorm(self.num_features, TOKEN_NORM_EPS)
        self.head_drop = nn.Dropout(drop_rate)
        self.reset_classifier(num_classes)

    def get_classifier(self) -> nn.Module:
        return self.head

    def reset_classifier(self, num_classes: int) -> None:
        self.num_classes = num_classes
        head = nn.Linear(self.num_features, num_classes) if num_classes else nn.Identity()
        self.head: nn.Module = head.to(self.pos_embed)

    def forward_features(self, images: Tensor) -> Tensor:
        return super().forward(images)[-1]

    def forward_head(self, x: Tensor, pre_logits: bool = False) -> Tensor:
        x = self.head_drop(self.fc_norm(x.mean(dim=(2, 3))))
        return x if pre_logits else self.head(x)

    def forward(self, images: Tensor) -> Tensor:  # type: ignore[override]
        return self.forward_head(self.forward_features(images))


def _entry_point(size: str) -> Callable[..., nn.Module]:
    def create(pretrained: bool = False, features_only: bool = False, **kwargs: Any) -> nn.Module:
        kind = ConvMAEFeatures if features_only else ConvMAEClassifier
        return build_model_with_cfg(kind, f"convmae_{size}", pretrained, **{"arch": size, **kwargs})

    create.__name__ = f"convmae_{size}"
    return create


for _size in _SIZES:
    register_model(_entry_point(_size))
