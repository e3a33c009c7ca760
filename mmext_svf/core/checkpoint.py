"""Key names of foreign weights: the authors' PSPNet, PFENet and BAM."""

import re
from collections.abc import Mapping

from torch import Tensor

from mmext.io.weights import under_prefix
from mmext_svf.core.factors import compose, split_state

_PYRAMID = (
    (r"^(?:ppm|learner_base\.0)\.features\.(\d)\.1\.", r"psp_modules.\1.1.conv."),
    (r"^(?:ppm|learner_base\.0)\.features\.(\d)\.2\.", r"psp_modules.\1.1.bn."),
    (r"^(?:cls|learner_base\.1)\.0\.", "bottleneck.conv."),
    (r"^(?:cls|learner_base\.1)\.1\.", "bottleneck.bn."),
    (r"^(?:cls|learner_base\.1)\.4\.", "conv_seg."),
)


def from_authors(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Rename an authors' PSPNet, PFENet or BAM to our segmentor's keys. Others pass unchanged.

    Their three-layer SVF convs become plain weights. PSPNet's duplicate ``encoder`` is dropped.
    """
    if not any(key.startswith("layer0.") for key in state):
        return dict(state)
    state = _merge_three_layers(state)
    is_resnet = "layer1.0.conv1.weight" in state
    is_pspnet = bool(under_prefix(state, "ppm."))
    renamed = {}
    for key, value in state.items():
        if match := re.match(r"layer(\d)(p?)\.(.*)", key):
            stage, second, rest = match.groups()
            key = f"layer{stage}.{rest}"
            if is_resnet:
                key = key.replace("layer0.7.", "bn1.").replace("layer0.", "conv1.")
            renamed[f"{'base_' if second else ''}backbone.{key}"] = value
        elif not (is_pspnet and key.startswith("encoder.")):
            is_base = key.startswith("learner_base.")
            for pattern, name in _PYRAMID if is_base or is_pspnet else ():
                key = re.sub(pattern, name, key)
            renamed[f"{'base_learner' if is_base else 'decode_head'}.{key}"] = value
    return renamed


def merge_factors(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Replace our factored weights with plain ones."""
    plain, factored = split_state(state)
    return plain | {name: compose(f.U, f.S, f.V) for name, f in factored.items()}


def _merge_three_layers(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    merged = dict(state)
    for layer in [key.removesuffix("vector_S") for key in state if key.endswith(".vector_S")]:
        u, s, v = (
            merged.pop(layer + part) for part in ("conv_U.weight", "vector_S", "conv_V.weight")
        )
        merged[f"{layer}weight"] = ((u * s).flatten(1) @ v.flatten(1)).view(-1, *v.shape[1:])
        if f"{layer}conv_U.bias" in merged:
            merged[f"{layer}bias"] = merged.pop(f"{layer}conv_U.bias")
    return merged
