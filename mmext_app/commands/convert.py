"""``mmext convert``: the authors' files and our training checkpoints, as small safetensors."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from mmext.io.checkpoints import meta_of, read_checkpoint, write_export
from mmext.io.weights import likely_prefix, under_prefix, weights_entry, weights_of
from mmext.messages import name_some

_CLASS_KEYS = ("classes", "base_classes", "novel_classes", "novel_images")
# What only the authors' training losses use.
_CONVMAE_PRETEXT = ("decoder_", "mask_token", "norm.", "stage1_output_", "stage2_output_")
_SPCL_PRETEXT = ("classifier.",)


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
    """Write ``source`` in our key names to ``target``, which must not exist yet.

    No weight that an output depends on is dropped: one that we have no place for is an error.
    """
    if target.suffix != ".safetensors":
        raise ValueError(f"The result's name must end in .safetensors; got {target}.")
    if target.exists():
        raise FileExistsError(f"{target} exists. Delete it or choose another name.")
    checkpoint = read_checkpoint(source)
    state = weights_of(checkpoint, source)
    meta = {}
    if under_prefix(state, "backbone.") and meta_of(checkpoint):
        result, report = _strip(state)
        meta = _shareable(checkpoint)
        if under_prefix(state, "task."):
            report.notes.append(
                "Teachers are not stored: reconstruct loads them by name or file name."
            )
    elif any("blocks3.0." in key for key in state):
        result, report = _from_convmae(state, source, num_heads)
    elif under_prefix(state, "base.0."):
        result, report = _from_spcl(state, source)
    elif under_prefix(state, "layer0."):
        result, report = _from_few_shot(state)
    else:
        raise ValueError(f"{source} is no ConvMAE, SpCL, PFENet, BAM or mmext checkpoint.")
    if entry := weights_entry(checkpoint, source):
        report.dropped += [str(key) for key in checkpoint if key not in (entry, "meta")]
    write_export(target, result, {**meta, "kind": report.kind, "sizes": report.sizes}, new=True)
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
    from mmext.engine import record, rendering
    from mmext.engine.inference_settings import inference_settings
    from mmext.engine.sections import sections

    meta = checkpoint["meta"]
    classes = {k: v for k, v in meta.get("dataset_meta", {}).items() if k in _CLASS_KEYS}
    settings = inference_settings(checkpoint) if meta.get("cfg") or meta.get("inference") else None
    for section in sections(settings):
        section.update(dict.fromkeys(section.keys() & {"base_checkpoint", "init_cfg"}))
        section.pop("partners", None)
        if section.get("checkpoint"):  # without it, a teacher would silently be the hub's
            section["checkpoint"] = Path(section["checkpoint"]).name
        if isinstance(section.get("pretrained"), str) and re.search(r"[/.]", section["pretrained"]):
            section["pretrained"] = False
    shared = {
        "dataset_meta": classes,
        "inference": settings and repr(settings),
    }  # JSON has no tuples
    if own := record.record_of(checkpoint):
        shared[record.KEY] = {key: own[key] for key in ("version", "dataset_options")}
    if rendering.KEY in meta:
        shared[rendering.KEY] = meta[rendering.KEY]
    return shared


def _check_dropped(dropped: list[str], harmless: tuple[str, ...], source: Path) -> None:
    if needed := [key for key in dropped if not key.startswith(harmless)]:
        raise ValueError(
            f"{source} also holds {name_some(needed)}, which our model has no place for. Without "
            "them its outputs could differ, so nothing was written."
        )


def _from_convmae(
    state: dict[str, Tensor], source: Path, num_heads: int | None
) -> tuple[dict[str, Tensor], Conversion]:
    from mmext_mrmae.core import checkpoint

    backbone = checkpoint.backbone_in(state, source, None, num_heads)
    arch = checkpoint.build_backbone(backbone, source).arch
    prefix = likely_prefix(backbone, state) or ""
    result = {f"backbone.{key}": value for key, value in backbone.items()}
    rest = {
        k.removeprefix(prefix): v
        for k, v in state.items()
        if k.removeprefix(prefix) not in backbone
    }
    is_classifier = bool(under_prefix(rest, "head."))
    dropped = [key for key in rest if key.startswith(_CONVMAE_PRETEXT)]
    if is_classifier and not under_prefix(rest, "fc_norm."):  # then `norm` feeds the head
        _check_dropped([key for key in dropped if key.startswith("norm.")], (), source)
    # Another task's head keeps its names: the backbone loads without it.
    for key in (key for key in rest if key not in dropped):
        result[re.sub(r"^head\.", "head.fc.", re.sub(r"^(?=fc_norm\.)", "neck.", key))] = rest[key]
    notes = [checkpoint.CLASS_TOKEN_NOTE] if "cls_token" in backbone else []
    if num_heads is None:
        notes.append(f"The file records no head count; {arch.num_heads} is assumed (--num-heads).")
    return result, Conversion("ConvMAE", vars(arch), dropped, notes)


def _from_spcl(state: dict[str, Tensor], source: Path) -> tuple[dict[str, Tensor], Conversion]:
    from mmext_spcl.core.checkpoint import from_authors

    dropped = [key for key in state if from_authors(key) == key]
    _check_dropped(dropped, _SPCL_PRETEXT, source)
    result = {from_authors(key): value for key, value in state.items() if key not in dropped}
    notes = ["It pools by GeM: use a config with model.neck.gem=True."] * ("neck.power" in result)
    sizes = dict(
        blocks=_blocks(result),
        features=len(result["neck.feat_bn.weight"]),
        ibn=any(".IN." in key for key in result),
        domain_bn=any(".source." in key for key in result),
    )
    return result, Conversion("SpCL", sizes, dropped, notes)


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
    duplicates = [key for key in state if kind == "PSPNet" and key.startswith("encoder.")]
    return result, Conversion(kind, sizes, duplicates)


def _blocks(state: Mapping[str, Tensor]) -> list[int]:
    layers = (under_prefix(state, f"backbone.layer{i}.") for i in (1, 2, 3, 4))
    return [len({key.partition(".")[0] for key in layer}) for layer in layers]
