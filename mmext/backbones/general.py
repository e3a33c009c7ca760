"""Any timm model with feature maps, as a backbone that gives three maps or one embedding."""

import re
from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmext.backbones.base import NamedBackbone
from mmext.backbones.factory import create_model, resolve
from mmext.io.checkpoints import StrPath
from mmext.io.weights import likely_prefix, read_weights, under_prefix

# The levels that this module and timm's feature extractors add to a tensor's name.
_ADDED = re.compile(r"^(layer\d|network(\.model|\.body)?)\.|(?<=\.)plain_bn\.")


class _General(NamedBackbone):
    """Resizes images to a multiple of the total stride, or to the one size that the model takes.

    Args:
        **kwargs: Passed to timm.
    """

    def __init__(self, name: str, pretrained: bool | StrPath = True, **kwargs: Any) -> None:
        super().__init__(name, pretrained)
        is_swin = resolve(name)[0].startswith("swin")  # it can pad its windows instead
        self._options = {**(dict(strict_img_size=False) if is_swin else {}), **kwargs}
        self._extra_pixels = 0
        try:
            self._build()
        except (AssertionError, AttributeError, LookupError, RuntimeError) as error:
            raise ValueError(f"Cannot use {name} as a backbone: {error}") from error
        self._keys = list(self.state_dict())  # before a method adds to them or factors them

    def read_pretrained(self) -> dict[str, Tensor]:
        if self.pretrained is not True and not str(self.pretrained).endswith(".npz"):
            state = read_weights(str(self.pretrained))
            state = under_prefix(state, likely_prefix(set(self._keys), state) or "")
            if state.keys() >= set(self._keys):  # from a run, perhaps with BN for a second domain
                return {key: value for key, value in state.items() if ".source." not in key}
        state = create_model(self.name, self.pretrained, **self._options).state_dict()
        # The extractors turn some of the dots in a name into underscores.
        dotted = {key.replace("_", "."): value for key, value in state.items()}
        return {key: dotted[_ADDED.sub("", key).replace("_", ".")] for key in self._keys}

    def _build(self) -> None:
        raise NotImplementedError

    def _create(self, **kwargs: Any) -> Any:
        network = create_model(self.name, **self._options, **kwargs)
        settings = network.pretrained_cfg
        self.use_normalisation(settings)
        self._step, self._size = network.feature_info[-1]["reduction"], None
        if settings["fixed_input_size"] and self._options.get("strict_img_size", True):
            self._size = self._options.get("img_size", settings["input_size"][1:])
        return network

    def _prepare(self, images: Tensor) -> Tensor:
        steps = (max(round(int(side) / self._step), 1) for side in images.shape[2:])
        size = self._size or tuple(count * self._step + self._extra_pixels for count in steps)
        if images.shape[2:] != size:
            corners = self._extra_pixels > 0
            images = F.interpolate(images, size, mode="bilinear", align_corners=corners)
        return self.normalise(images)

    @torch.no_grad()
    def _probe(self) -> Tensor:
        """Return the last output for an image of four steps a side."""
        outputs = self.eval()(torch.zeros(1, 3, 4 * self._step, 4 * self._step))
        self.train()
        return outputs[-1]


class MapBackbone(_General):
    """Returns the last three (N, C, H, W) feature maps.

    A model that timm runs as a chain is regrouped into ``layer1`` to ``layer4``, which take and
    give channels first whatever it uses inside. Any other lies under ``network``.
    """

    def _build(self) -> None:
        from timm.models import FeatureListNet

        network = self._create(features_only=True, out_indices=(-3, -2, -1))
        self.channels = tuple(network.feature_info.channels())
        self.strides = tuple(network.feature_info.reduction())
        self._channels_last = getattr(network, "output_fmt", None) == "NHWC"
        is_chain = type(network) is FeatureListNet and not network.concat
        for name, part in (_stages(network) if is_chain else dict(network=network)).items():
            self.add_module(name, part)
        first = next((m for m in network.modules() if isinstance(m, nn.Conv2d)), None)
        if not self._size and first is not None and first.kernel_size != first.stride:
            self._extra_pixels = 1
            try:
                self._extra_pixels = int(self._probe().shape[2] == 5)
            except (AssertionError, RuntimeError):  # it takes even sides only
                self._extra_pixels = 0
        self._probe()

    @property
    def spans_corners(self) -> bool:
        """Whether the outer cells sit on the image's corners, as padded convs put them.

        Otherwise the cells tile the image.
        """
        return self._extra_pixels > 0

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        x = self._prepare(images)
        if hasattr(self, "network"):
            maps = self.get_submodule("network")(x)
            return tuple(x.movedim(3, 1) if self._channels_last else x for x in maps)
        maps = []
        for stage in self.children():
            maps.append(x := stage(x))
        return tuple(maps[-3:])


class EmbeddingBackbone(_General):
    """Returns the (N, C) features that the model's classifier reads, pooled in its own way."""

    def _build(self) -> None:
        self.network = self._create()
        _split_norms(self.network)
        self.channels, self.strides = (self._probe().shape[1],), (self._step,)

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.network(self._prepare(images)),)


class _Stage(nn.Sequential):
    takes_channels_last = gives_channels_last = False

    def forward(self, x: Tensor) -> Tensor:
        x = super().forward(x.movedim(1, 3) if self.takes_channels_last else x)
        return x.movedim(3, 1) if self.gives_channels_last else x


def _stages(network: Any) -> dict[str, nn.Module]:
    """Cut a chain after each of its last four feature maps."""
    ends = [stage["module"].replace(".", "_") for stage in network.feature_info[-4:]]
    ends = [name for name in ends if name in network]
    stages: dict[str, nn.Module] = {}
    stage = _Stage()
    for name, module in network.items():
        stage.add_module(name, module)
        if name in ends:
            stage.gives_channels_last = network.output_fmt == "NHWC"
            stage.takes_channels_last = stage.gives_channels_last and bool(stages)
            stages[f"layer{5 - len(ends) + len(stages)}"], stage = stage, _Stage()
    return stages


def _split_norms(network: nn.Module) -> None:
    """Take the activation out of timm's fused BN layers, so that a method can replace the BN."""
    from timm.layers import BatchNormAct2d

    for parent in list(network.modules()):
        for name, fused in list(parent.named_children()):
            if isinstance(fused, BatchNormAct2d):
                plain = nn.BatchNorm2d(fused.num_features, fused.eps, fused.momentum, fused.affine)
                plain.load_state_dict(fused.state_dict(), strict=False)
                parts = OrderedDict(plain_bn=plain, drop=fused.drop, act=fused.act)
                setattr(parent, name, nn.Sequential(parts))
