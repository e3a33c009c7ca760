"""The few-shot heads: the baseline, PFENet and BAM. Layers carry the authors' names."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from mmext_svf.core.matching import (
    average_pool,
    best_cosines,
    gram,
    prior,
    prototype,
    resize,
    shrink_masks,
)


@dataclass(frozen=True)
class Supports:
    """What a head keeps of B episodes' K supports. With B = 1 it serves any number of queries.

    Attributes:
        prototypes: (B, K, channels).
        deep: (B, K, C4, h, w) masked last-stage features.
        grams: (B, K, C2, C2), for BAM.
    """

    prototypes: Tensor
    deep: Tensor
    grams: Tensor | None = None


@dataclass(frozen=True)
class Prediction:
    """
    Attributes:
        logits: (B, 2, h, w) for background and foreground.
        prior: (B, 1, h, w).
        auxiliary: Further logits that are trained on.
    """

    logits: Tensor
    prior: Tensor
    auxiliary: Sequence[Tensor] = field(default_factory=tuple)


class PrototypeHead(nn.Module):
    """Reduces both sides' mid-level features, and decodes the query beside prototype and prior.

    Args:
        in_channels: Of the backbone's three outputs f2, f3 and f4.
        foreground_share: The foreground probability that the classifiers start at. From the
            papers' one half, the first steps of Adam kill the units that vote for foreground, and
            the head then never predicts any.
    """

    def __init__(
        self, in_channels: Sequence[int], channels: int, foreground_share: float | None = None
    ) -> None:
        super().__init__()
        self.foreground_share = foreground_share
        self.in_channels = tuple(in_channels)
        self.down_query, self.down_supp = (
            nn.Sequential(*_conv(in_channels[0] + in_channels[1], channels), nn.Dropout2d(0.5))
            for _ in range(2)
        )

    def encode(self, features: Sequence[Tensor], masks: Tensor) -> Supports:
        """Summarise the (B * K, ...) features of supports with (B, K, H, W) masks of 0 and 1."""
        soft = masks.flatten(0, 1)[:, None]
        reduced = self._reduce(self.down_supp, features)
        prototypes = prototype(reduced, shrink_masks(soft, reduced.shape[2:]))
        deep = features[2] * shrink_masks(soft, features[2].shape[2:]).to(features[2].dtype)
        return Supports(*(_by_episode(x, masks) for x in (prototypes, deep)))

    def forward(self, features: Sequence[Tensor], supports: Supports) -> Prediction:
        return self._predict(features, supports, 1 / supports.prototypes.shape[1])

    def decode(self, query: Tensor, prototypes: Tensor, priors: Tensor) -> Prediction:
        raise NotImplementedError

    def compiled_regions(self) -> list[tuple[nn.Module, str]]:
        """Matching works on the widest maps. The rest is mostly convs, which gain little."""
        return [(self, "_match")]

    def _match(self, query: Tensor, supports: Tensor) -> Tensor:
        return best_cosines(query, supports)

    def _predict(
        self, features: Sequence[Tensor], supports: Supports, weights: Tensor | float
    ) -> Prediction:
        """``weights`` of the shots are (B, K, 1, 1), or one number for all."""
        query = self._reduce(self.down_query, features)
        priors = resize(prior(self._match(features[2], supports.deep)), query.shape[2:])
        prototypes = (supports.prototypes[..., None] * weights).sum(1)[..., None]
        return self.decode(query, prototypes, (priors * weights).sum(1, keepdim=True))

    def _classifier(self, channels: int) -> nn.Sequential:
        logits = nn.Conv2d(channels, 2, 1)
        if (share := self.foreground_share) is not None:
            odds = torch.tensor([1 - share, share]).log()
            logits.bias = nn.Parameter(odds - odds.mean())
        return nn.Sequential(*_conv(channels, channels, 3), nn.Dropout2d(0.1), logits)

    def _reduce(self, layer: nn.Module, features: Sequence[Tensor]) -> Tensor:
        found = tuple(x.shape[1] for x in features)
        if found != self.in_channels:
            raise ValueError(
                f"The backbone gives {found} channels; in_channels={self.in_channels}."
            )
        f2, f3, _ = features
        return layer(torch.cat([f3, resize(f2, f3.shape[2:])], 1))


class Baseline(PrototypeHead):
    """BAM's meta learner alone: the SVF paper's baseline."""

    def __init__(self, in_channels: Sequence[int], channels: int = 256, **kwargs: Any) -> None:
        super().__init__(in_channels, channels, **kwargs)
        self.init_merge = _conv(2 * channels + 1, channels)
        self.ASPP_meta = _ASPP(channels)
        self.res1_meta = _conv(5 * channels, channels)
        self.res2_meta = _Residual(channels)
        self.cls_meta = self._classifier(channels)

    def decode(self, query: Tensor, prototypes: Tensor, priors: Tensor) -> Prediction:
        x = self.ASPP_meta(self.init_merge(_concat(query, prototypes, priors)))
        return Prediction(self.cls_meta(self.res2_meta(self.res1_meta(x))), priors)


class PFENet(PrototypeHead):
    """Merges at several scales, each refined by the one before.

    Args:
        bins: Each scale's side: an int in cells, or a float as a share of the feature map's.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        channels: int = 256,
        bins: Sequence[float] = (60, 30, 15, 8),
        **kwargs: Any,
    ) -> None:
        super().__init__(in_channels, channels, **kwargs)
        self.bins = bins
        self.init_merge = nn.ModuleList(_conv(2 * channels + 1, channels) for _ in bins)
        self.alpha_conv = nn.ModuleList(_conv(2 * channels, channels) for _ in bins[1:])
        self.beta_conv = nn.ModuleList(_Residual(channels) for _ in bins)
        self.inner_cls = nn.ModuleList(self._classifier(channels) for _ in bins)
        self.res1 = _conv(len(bins) * channels, channels)
        self.res2 = _Residual(channels)
        self.cls = self._classifier(channels)

    def decode(self, query: Tensor, prototypes: Tensor, priors: Tensor) -> Prediction:
        scales: list[Tensor] = []
        auxiliary = []
        for i, side in enumerate(self.bins):
            h, w = (max(int(n * side), 1) if side <= 1 else int(side) for n in query.shape[2:])
            pooled = average_pool(query, (h, w))
            x = self.init_merge[i](_concat(pooled, prototypes, resize(priors, (h, w))))
            if scales:
                x = x + self.alpha_conv[i - 1](torch.cat([x, resize(scales[-1], (h, w))], 1))
            x = self.beta_conv[i](x)
            if self.training:
                auxiliary.append(self.inner_cls[i](x))
            scales.append(resize(x, query.shape[2:]))
        return Prediction(self.cls(self.res2(self.res1(torch.cat(scales, 1)))), priors, auxiliary)


class BAM(Baseline):
    """The baseline, with shots weighted by likeness of style and base classes ruled out.

    Args:
        shots: Supports per episode. The weighting of several is learnt for this number.
    """

    def __init__(
        self, in_channels: Sequence[int], channels: int = 256, shots: int = 1, **kwargs: Any
    ) -> None:
        super().__init__(in_channels, channels, **kwargs)
        self.shots = shots
        self.gram_merge, self.cls_merge = (nn.Conv2d(2, 1, 1, bias=False) for _ in range(2))
        for merge in (self.gram_merge, self.cls_merge):
            nn.init.eye_(merge.weight.detach().view(1, 2))
        if shots > 1:
            self.kshot_rw = nn.Sequential(nn.Conv2d(shots, 2, 1), nn.ReLU(), nn.Conv2d(2, shots, 1))

    def encode(self, features: Sequence[Tensor], masks: Tensor) -> Supports:
        if self.shots not in (1, masks.shape[1]) or (
            self.training and self.shots != masks.shape[1]
        ):
            raise ValueError(
                f"This BAM head has shots={self.shots}; got {masks.shape[1]} supports."
            )
        plain = super().encode(features, masks)
        return Supports(plain.prototypes, plain.deep, _by_episode(_style(features), masks))

    def forward(
        self, features: Sequence[Tensor], supports: Supports, base: Tensor | None = None
    ) -> Prediction:
        """``base`` is the (B, 1, h, w) probability that a pixel shows a base class."""
        if base is None or supports.grams is None:
            raise ValueError("BAM needs a base learner, and supports that it encoded itself.")
        gaps = _style(features)[:, None] - supports.grams
        distances = gaps.norm(dim=(2, 3), keepdim=True) / gaps.shape[-1]
        scores = torch.zeros_like(distances)
        if self.shots > 1:
            ascending, order = distances.sort(1)
            scores = self.kshot_rw(ascending).gather(1, order.argsort(1))
        weights = scores.softmax(1)
        meta = self._predict(features, supports, weights)
        adjustment = (weights * distances).sum(1, keepdim=True).expand_as(meta.prior)
        background, foreground = (
            self.gram_merge(torch.cat([probability, adjustment], 1))
            for probability in meta.logits.softmax(1).split(1, dim=1)
        )
        background = self.cls_merge(torch.cat([background, resize(base, background.shape[2:])], 1))
        return Prediction(torch.cat([background, foreground], 1), meta.prior, [meta.logits])


def base_probability(logits: Tensor, own_labels: Tensor | None = None) -> Tensor:
    """Sum a base learner's probabilities, without background and each episode's (B,) own label."""
    probabilities = logits.float().softmax(1)
    if own_labels is not None:
        others = torch.arange(logits.shape[1], device=logits.device) != own_labels[:, None]
        probabilities = probabilities * others[..., None, None]
    return probabilities[:, 1:].sum(1, keepdim=True)


def _by_episode(x: Tensor, masks: Tensor) -> Tensor:
    return x.reshape(-1, masks.shape[1], *x.shape[1:])


def _style(features: Sequence[Tensor]) -> Tensor:
    return gram(resize(features[0], features[1].shape[2:]))


def _concat(first: Tensor, *others: Tensor) -> Tensor:
    """Join (B, C, h, w) or (B, C, 1, 1) maps channels-last, which ``torch.cat`` would not be."""
    maps = (
        x.to(first.dtype).expand(first.shape[0], -1, *first.shape[2:]) for x in (first, *others)
    )
    return torch.cat([x.permute(0, 2, 3, 1) for x in maps], 3).permute(0, 3, 1, 2)


def _conv(
    inputs: int, outputs: int, size: int = 1, dilation: int = 1, bias: bool = False
) -> nn.Sequential:
    padding = dilation * (size // 2)
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, 1, padding, dilation, bias=bias), nn.ReLU(True)
    )


class _Residual(nn.Sequential):
    def __init__(self, channels: int) -> None:
        super().__init__(*_conv(channels, channels, 3), *_conv(channels, channels, 3))

    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class _ASPP(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        for i, (size, dilation) in enumerate([(1, 1), (1, 1), (3, 6), (3, 12), (3, 18)]):
            branch = _conv(channels, channels, size, dilation, bias=True)
            nn.init.kaiming_normal_(branch.get_parameter("0.weight"))
            self.add_module(f"layer6_{i}", branch)

    def forward(self, x: Tensor) -> Tensor:
        overall, *local = self.children()
        mean = overall(x.mean((2, 3), keepdim=True)).expand_as(x)
        return _concat(mean, *(branch(x) for branch in local))
