"""What is left of SpCL after training, under the keys of its checkpoints."""

import copy
from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn

from mmext_spcl.core.norms import group_batch_norms, is_source, source_domain
from mmext_spcl.core.whitening import Whitening


class Blend(nn.Module):
    """Whitens a network's features, and joins them with those of the model that it started from.

    Two images' cosine is then the weighted mean of their cosines under both. It has no parameters,
    and in a run that does not use it no state either.

    Attributes:
        start: The frozen starting model, which has a whitening of its own.
        share: The start's weight, between 0 and 1. At 0 the start is not run.
    """

    start: "Embedder | None"
    share: Tensor | None

    def __init__(self) -> None:
        super().__init__()
        self.whitening = Whitening()
        self.register_module("start", None)
        self.register_buffer("share", None)
        self._is_idle = False  # known on the host, so that neither a GPU nor a trace is asked

    def weigh_start(self, share: float) -> None:
        if self.share is not None:
            self.share.fill_(share)
            self._is_idle = not share

    def forward(self, features: Tensor, images: Tensor) -> Tensor:
        """Return the final features of ``images``, given the network's own."""
        features = self.whitening(features)
        if self.start is None or self.share is None or self._is_idle:
            return features
        return joined(features, self.start(images), self.share)

    def train(self, mode: bool = True) -> "Blend":
        return super().train(False)  # the start's BN statistics must not move

    def _load_from_state_dict(self, *args: Any) -> None:
        super()._load_from_state_dict(*args)
        self._is_idle = self.share is not None and not self.share


def joined(trained: Tensor, start: Tensor, share: Tensor | float) -> Tensor:
    """Join two sets of unit features into one, in which ``start`` has the weight ``share``."""
    return torch.cat([trained * (1 - share) ** 0.5, start * share**0.5], dim=1)


class Blending(nn.Module):
    """A ``backbone`` and a ``neck`` with a ``blend``, which takes the form of what is loaded.

    So a checkpoint gives the same features under any config that fits its network.
    """

    backbone: nn.Module
    neck: Any
    blend: Blend
    test_domain: str

    def plain(self, images: Tensor) -> Tensor:
        """Return the network's own unit features, neither whitened nor blended."""
        return self.neck(self.backbone(images))

    def embed(self, images: Tensor) -> Tensor:
        """Return the final unit features. The blend is the target's, so the source has none."""
        with source_domain(as_source := is_source(self.test_domain)):
            features = self.plain(images)
        return features if as_source else self.blend(features, images)

    def keep_start(self, share: float) -> None:
        """Freeze a copy of the model as it is now, to blend with from here on."""
        start = Embedder.frozen(self.backbone, self.neck)
        start.blend = copy.deepcopy(self.blend)
        self.blend.start = start.eval()
        self.blend.share = self.neck.feat_bn.weight.new_zeros(())
        self.blend.weigh_start(share)

    def expect(self, keys: Collection[str], prefix: str = "") -> None:
        """Give the blend the parts that a state dict with these keys has."""
        blend, like = self.blend, self.neck.feat_bn.running_mean
        blend.whitening.expect(like if f"{prefix}blend.whitening.matrix" in keys else None)
        if f"{prefix}blend.share" not in keys:
            blend.start = blend.share = None
            return
        blend.start = blend.start or Embedder.frozen(self.backbone, self.neck)
        blend.share = like.new_zeros(())
        blend.start.expect(keys, f"{prefix}blend.start.")

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        self.expect(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args)


class Embedder(Blending):
    """Turns normalised images into unit features; see ``SpCL`` for the arguments."""

    def __init__(
        self,
        backbone: nn.Module,
        neck: nn.Module,
        bn_group_size: int | None = 16,
        domain_bn: bool = False,
        test_domain: str = "target",
    ) -> None:
        super().__init__()
        is_source(test_domain)  # a slip must not wait for the first image
        self.backbone, self.neck, self.test_domain = backbone, neck, test_domain
        self.blend = Blend()
        if bn_group_size is not None:
            group_batch_norms(self, bn_group_size, domain_bn)

    @classmethod
    def frozen(cls, backbone: nn.Module, neck: nn.Module) -> "Embedder":
        """Copy a network with its weights as buffers, which no optimiser or average touches."""
        model = cls(copy.deepcopy(backbone), copy.deepcopy(neck), bn_group_size=None)
        for module in model.modules():
            for name, weight in list(module.named_parameters(recurse=False)):
                delattr(module, name)
                module.register_buffer(name, weight.detach())
        return model.eval()

    def forward(self, images: Tensor) -> Tensor:
        return self.embed(images)
