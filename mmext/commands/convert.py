"""``mmext convert``: the authors' files and our training checkpoints, as small safetensors."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from mmext.io.checkpoints import read_checkpoint, write_export
from mmext.io.weights import likely_prefix, under_prefix, weights_of

_CLASS_KEYS = ("classes", "base_classes", "novel_classes", "novel_images")
_LOCAL_FILES = ("base_checkpoint", "checkpoint")


@dataclass
class Conversion:
    """
    Attributes:
        kind: What the source was found to be.
        sizes: What its shapes tell.
        dropped: Every key of the source that is not in the result.
    """

    kind: str
    sizes: dict[str, Any] = field(default_factory=dict)
    dropped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def convert(source: Path, target: Path, num_heads: int | None = None) -> Conversion:
    """Write ``source`` in our key names to ``target``, which must not exist yet."""
    if target.suffix != ".safetensors":
        raise ValueError(f"The result's name must end in .safetensors; got {target}.")
    if target.exists():
        raise FileExistsError(f"{target} exists. Delete it or choose another name.")
    checkpoint = read_checkpoint(source)
    state = weights_of(checkpoint, source)
    meta = {}
    if under_prefix(state, "backbone.") and "meta" in checkpoint:
        result, report = _strip(state)
        meta = _shareable(checkpoint)
        if under_prefix(state, "task."):
            report.notes.append("Teachers are not stored: reconstruct downloads them by name.")
    elif any("blocks3.0." in key for key in state):
        result, report = _from_convmae(state, source, num_heads)
    elif under_prefix(state, "base.0."):
        result, report = _from_spcl(state)
    elif under_prefix(state, "layer0."):
        result, report = _from_few_shot(state)
    else:
        raise ValueError(f"{source} is no ConvMAE, SpCL, PFENet, BAM or mmext checkpoint.")
    if not isinstance(next(iter(checkpoint.values())), Tensor):
        report.dropped += [key for key in checkpoint if key not in ("state_dict", "model", "meta")]
    write_export(target, result, {**meta, "kind": report.kind, "sizes": report.sizes})
    return report


def _strip(state: dict[str, Tensor]) -> tuple[dict[str, Tensor], Conversion]:
    from mmext_svf.core.checkpoint import merge_factors

    memory = [key for key in state if key.startswith("memory.")]
    report = Conversion("mmext training checkpoint", dropped=memory)
    result = merge_factors({key: state[key] for key in state if key not in memory})
    if any("_factors." in key for key in state):
        report.notes.append("SVF's factors are merged into plain weights.")
    return result, report


def _shareable(checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    """Keep the class names and what inference needs of the config, without the owner's paths."""
    from mmext.engine.inference_settings import inference_settings
    from mmext.engine.sections import sections

    meta = checkpoint["meta"]
    classes = {k: v for k, v in meta.get("dataset_meta", {}).items() if k in _CLASS_KEYS}
    settings = inference_settings(checkpoint) if meta.get("cfg") or meta.get("inference") else None
    for section in sections(settings):
        section.update(dict.fromkeys(section.keys() & _LOCAL_FILES))
        section.pop("partners", None)
        if isinstance(section.get("pretrained"), str) and re.search(r"[/.]", section["pretrained"]):
            section["pretrained"] = False
    return {"dataset_meta": classes, "inference": settings and repr(settings)}  # JSON has no tuples


def _from_convmae(
    state: dict[str, Tensor], source: Path, num_heads: int | None
) -> tuple[dict[str, Tensor], Conversion]:
    from mmext_mrmae.core import checkpoint

    backbone = checkpoint.backbone_in(state, source, None, num_heads)
    arch = checkpoint.build_backbone(backbone, source).arch
    heads = {"fc_norm.": "neck.fc_norm.", "head.": "head.fc."}
    result = {f"backbone.{key}": value for key, value in backbone.items()}
    for old, new in heads.items():
        result |= {new + key: value for key, value in under_prefix(state, old).items()}
    prefix = likely_prefix(backbone, state) or ""
    dropped = [
        k
        for k in state
        if k.removeprefix(prefix) not in backbone and not k.startswith(tuple(heads))
    ]
    notes = [checkpoint.CLASS_TOKEN_NOTE] if "cls_token" in backbone else []
    if num_heads is None:
        notes.append(f"The file records no head count; {arch.num_heads} is assumed (--num-heads).")
    return result, Conversion("ConvMAE", vars(arch), dropped, notes)


def _from_spcl(state: dict[str, Tensor]) -> tuple[dict[str, Tensor], Conversion]:
    from mmext_spcl.core.checkpoint import from_authors

    dropped = [key for key in state if from_authors(key) == key]
    result = {from_authors(key): value for key, value in state.items() if key not in dropped}
    sizes = dict(
        blocks=_blocks(result),
        features=len(result["neck.feat_bn.weight"]),
        ibn=any(".IN." in key for key in result),
        domain_bn=any(".source." in key for key in result),
    )
    return result, Conversion("SpCL", sizes, dropped)


def _from_few_shot(state: dict[str, Tensor]) -> tuple[dict[str, Tensor], Conversion]:
    from mmext_svf.core.checkpoint import from_authors

    result = from_authors(state)
    landmarks = {"gram_merge.": "BAM", "inner_cls.": "PFENet", "ppm.": "PSPNet"}
    kind = next((name for key, name in landmarks.items() if under_prefix(state, key)), "baseline")
    is_resnet = "backbone.bn1.weight" in result
    sizes: dict[str, Any] = (
        dict(deep_stem=True, blocks=_blocks(result)) if is_resnet else dict(backbone="VGG-16")
    )
    if kind == "BAM":
        weights = state.get("kshot_rw.0.weight")
        sizes["shots"] = 1 if weights is None else weights.shape[1]
    for key in (key for key in result if key.endswith("conv_seg.bias")):
        sizes["base_classes"] = len(result[key]) - 1
    return result, Conversion(kind, sizes, [key for key in state if key.startswith("encoder.")])


def _blocks(state: Mapping[str, Tensor]) -> list[int]:
    layers = (under_prefix(state, f"backbone.layer{i}.") for i in (1, 2, 3, 4))
    return [len({key.partition(".")[0] for key in layer}) for layer in layers]
