"""The widths of a classifier's neck and head, which mmpretrain builds without its backbone."""

from collections.abc import Mapping
from typing import Any

from mmengine import Config
from mmpretrain.registry import MODELS

from mmext.backbones.blank import blank_weights
from mmext.config.sections import sections
from mmext.engine.registries import sized
from mmext.engine.settings import settling


@settling
def size_classifier(cfg: Config, _: Mapping[str, Any]) -> None:
    model = cfg.get("model") or {}
    model = model.get("module", model)  # under --tta
    if model.get("type") not in ("ImageClassifier", "EnsembleClassifier"):
        return
    necks = [neck for neck in sections(model.get("neck")) if neck.get("type") == "MeanNormNeck"]
    parts = [*necks, *filter(None, [model.get("head")])]
    if unsized := [part for part in parts if not part.get("in_channels")]:
        with blank_weights():
            backbone = MODELS.build(model["backbone"])
        for part in unsized:
            part.update(sized(part, MODELS, backbone))
