"""The authors' files and our training checkpoints, as small safetensors files.

Each plugin has a module ``core.conversion`` with two functions. ``from_foreign(state, source,
**options)`` returns a ``Conversion``, or None for a file that is not its own. ``strip(conversion)``
takes out of one of our checkpoints what only its training needs.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any

from torch import Tensor

from mmext.config.sections import sections
from mmext.io import record
from mmext.io.checkpoints import dataset_meta_of, meta_of, read_checkpoint, write_export
from mmext.io.stored_settings import carried_config, inference_settings
from mmext.io.weights import under_prefix, weights_entry, weights_of
from mmext.io.writing import check_absent
from mmext.messages import name_some

_CLASS_KEYS = ("classes", "base_classes", "novel_classes", "novel_images")


@dataclass
class Conversion:
    """
    Attributes:
        kind: What the source was found to be.
        state: Its weights under our key names.
        sizes: What its shapes tell.
        dropped: Every key of the source that is not in the result.
    """

    kind: str
    state: dict[str, Tensor]
    sizes: dict[str, Any] = field(default_factory=dict)
    dropped: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def convert(source: Path, target: Path, plugins: Iterable[str], **options: Any) -> Conversion:
    """Write ``source`` in our key names to ``target``, which must not exist yet.

    No weight that an output depends on is dropped: one that we have no place for is an error.
    """
    if target.suffix != ".safetensors":
        raise ValueError(f"The result's name must end in .safetensors; got {target}.")
    check_absent(target)
    checkpoint = read_checkpoint(source)
    state = weights_of(checkpoint, source)
    converters = [import_module(f"{plugin}.core.conversion") for plugin in plugins]
    meta = {}
    if under_prefix(state, "backbone.") and meta_of(checkpoint):
        extra = {k: v for c in converters for k, v in getattr(c, "EXTRA_SETTINGS", {}).items()}
        result, meta = Conversion("mmext training checkpoint", state), _shareable(checkpoint, extra)
        for converter in converters:
            converter.strip(result)
    else:
        found = (converter.from_foreign(state, source, **options) for converter in converters)
        if (recognised := next(filter(None, found), None)) is None:
            raise ValueError(f"{source} is no checkpoint of ours or of our methods' authors.")
        result = recognised
    if entry := weights_entry(checkpoint, source):
        result.dropped += [str(key) for key in checkpoint if key not in (entry, "meta")]
    write_export(target, result.state, dict(meta, kind=result.kind, sizes=result.sizes), new=True)
    return result


def _shareable(checkpoint: Mapping[str, Any], extra: Mapping[str, str]) -> dict[str, Any]:
    """Keep the class names and what inference needs of the config, without the owner's paths."""
    meta = checkpoint["meta"]
    classes = {k: v for k, v in dataset_meta_of(checkpoint).items() if k in _CLASS_KEYS}
    settings = None
    if meta.get("cfg") or meta.get("inference"):
        settings = inference_settings(carried_config(checkpoint, extra), extra)
    for section in sections(settings):
        section.update(dict.fromkeys(section.keys() & {"base_checkpoint", "init_cfg"}))
        section.pop("partners", None)
        if section.get("checkpoint"):  # without it, a teacher would silently be the hub's
            section["checkpoint"] = Path(section["checkpoint"]).name
        if isinstance(section.get("pretrained"), str) and re.search(r"[/.]", section["pretrained"]):
            section["pretrained"] = False
    # JSON has no tuples.
    shared = dict(dataset_meta=classes, inference=settings and repr(settings))
    if own := record.record_of(checkpoint):
        shared[record.KEY] = {key: own[key] for key in ("version", "dataset_options")}
    if record.RENDERING_KEY in meta:
        shared[record.RENDERING_KEY] = meta[record.RENDERING_KEY]
    return shared


def check_dropped(dropped: list[str], harmless: tuple[str, ...], source: Path) -> None:
    if needed := [key for key in dropped if not key.startswith(harmless)]:
        raise ValueError(
            f"{source} also holds {name_some(needed)}, which our model has no place for. Without "
            "them its outputs could differ, so nothing was written."
        )


def resnet_blocks(state: Mapping[str, Tensor]) -> list[int]:
    layers = (under_prefix(state, f"backbone.layer{i}.") for i in (1, 2, 3, 4))
    return [len({key.partition(".")[0] for key in layer}) for layer in layers]
