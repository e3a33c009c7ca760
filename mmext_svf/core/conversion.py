"""The PSPNet, PFENet and BAM authors' files, for ``mmext convert``."""

from pathlib import Path
from typing import Any

from torch import Tensor

from mmext.io.conversion import Conversion, resnet_blocks
from mmext.io.weights import under_prefix
from mmext_svf.core.checkpoint import from_authors, merge_factors


def from_foreign(state: dict[str, Tensor], source: Path, **_: Any) -> Conversion | None:
    if not under_prefix(state, "layer0."):
        return None
    result = from_authors(state)
    landmarks = {"gram_merge.": "BAM", "inner_cls.": "PFENet", "ppm.": "PSPNet"}
    kind = next((name for key, name in landmarks.items() if under_prefix(state, key)), "baseline")
    is_resnet = "backbone.bn1.weight" in result
    sizes: dict[str, Any] = (
        dict(deep_stem=True, blocks=resnet_blocks(result)) if is_resnet else dict(backbone="VGG-16")
    )
    if kind == "BAM":
        weights = state.get("kshot_rw.0.weight")
        sizes["shots"] = 1 if weights is None else weights.shape[1]
    for key in (key for key in result if key.endswith("conv_seg.bias")):
        sizes["base_classes"] = len(result[key]) - 1
    duplicates = [key for key in state if kind == "PSPNet" and key.startswith("encoder.")]
    return Conversion(kind, result, sizes, duplicates)


def strip(own: Conversion) -> None:
    if any("_factors." in key for key in own.state):
        own.state = merge_factors(own.state)
        own.notes.append("SVF's factors are merged into plain weights.")
