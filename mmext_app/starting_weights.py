"""What the ``--weights`` of a run are: a backbone's name, or a checkpoint of some model."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mmext.config.sections import scoped_sections

RANDOM = "none"


@dataclass(frozen=True)
class StartingWeights:
    """
    Attributes:
        source: As the user gave it.
        backbone: Its name, or a ConvMAE's size. None if the checkpoint carries no config.
        model_type: That of the checkpoint's config.
    """

    source: str
    backbone: str | None = None
    model_type: str | None = None

    @property
    def is_name(self) -> bool:
        return self.source == self.backbone


def inspect_weights(source: str, is_trusted: bool) -> StartingWeights:
    from mmext.backbones.factory import is_backbone_name
    from mmext.io.checkpoints import read_checkpoint, trusting
    from mmext.io.stored_settings import carried_config

    if source == RANDOM:
        return StartingWeights(source)
    if is_backbone_name(source):
        return StartingWeights(source, backbone=source)
    with trusting(is_trusted):
        checkpoint = read_checkpoint(source)
    with suppress(ValueError):
        model = carried_config(checkpoint, {})["model"]
        return StartingWeights(source, backbone_of(model)[1], model.get("type"))
    return StartingWeights(source)


def backbone_of(model: Any) -> tuple[str | None, str | None]:
    """Return the option that names a model's backbone or its size, and that option's value."""
    for path, section, _ in scoped_sections(model.get("backbone"), "model.backbone"):
        for key in ("name", "arch"):
            if isinstance(section.get(key), str):
                return f"{path}.{key}", section[key]
    return None, None


def weights_options(values: dict[str, Any], weights: StartingWeights) -> dict[str, Any]:
    """Return the overrides that start a config from ``weights``."""
    has_checkpoint = "checkpoint" in values.get("linked", {})
    option = backbone_of(values["model"])[0] or ""
    if weights.source == RANDOM:
        if not has_checkpoint:
            raise ValueError("--weights none is for configs that start from a pre-training run.")
        return dict(checkpoint=None)
    if weights.is_name:
        if not option.endswith(".name"):
            raise ValueError(
                f"This config cannot take the backbone {weights.source}. Give --weights a "
                "pre-training run or a checkpoint."
            )
        return {option: weights.source}
    if has_checkpoint and weights.model_type != values["model"]["type"]:
        return dict(checkpoint=weights.source)  # its backbone alone
    return dict(load_from=weights.source) | (dict(checkpoint=None) if has_checkpoint else {})
