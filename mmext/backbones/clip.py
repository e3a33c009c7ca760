"""The image towers of open_clip's models."""

from typing import Any

_PLAIN_VIT = {"image_size", "patch_size", "width", "layers", "head_width", "mlp_ratio"}


def tag_settings(name: str, tag: str) -> dict[str, Any]:
    """Return where the weights of ``tag`` are, with their activation and normalisation."""
    import open_clip

    if settings := open_clip.get_pretrained_cfg(name, tag):
        return settings
    raise ValueError(
        f"Unknown pretrained tag '{tag}' for the CLIP model {name}. Give one of "
        f"{open_clip.list_pretrained_tags_by_model(name)}; a local file has its own option."
    )


def download_clip(name: str, tag: str) -> str:
    import open_clip

    return open_clip.pretrained.download_pretrained(tag_settings(name, tag))


def tower_in_timm(name: str, tag: str, is_in_timm: bool) -> tuple[str, dict[str, Any]] | None:
    """Return the name and arguments of the timm model that equals a tower, if ``name`` has one.

    Building open_clip's own model would build a text tower too, and some of those download.

    Args:
        is_in_timm: Whether timm has a model of this name too, and so reports an unknown tag.
    """
    import open_clip

    if name not in open_clip.list_models():
        return None
    if is_in_timm and not open_clip.get_pretrained_cfg(name, tag):
        return None
    config, settings = open_clip.get_model_config(name), tag_settings(name, tag)
    tower = {key: value for key, value in config["vision_cfg"].items() if value is not None}
    options: dict[str, Any] = dict(
        pretrained_cfg_overlay=dict(mean=settings["mean"], std=settings["std"])
    )
    if "timm_model_name" in tower:
        return tower["timm_model_name"], options
    if name.startswith("RN"):
        return f"resnet{name.removeprefix('RN').removesuffix('-quickgelu')}_clip_gap", options
    if not tower.keys() <= _PLAIN_VIT:
        raise ValueError(f"timm has no equal of the image tower of {name}: choose another.")
    is_quick = config.get("quick_gelu") or settings.get("quick_gelu")
    return "vit_base_patch16_clip_224", options | dict(
        img_size=tower["image_size"],
        patch_size=tower["patch_size"],
        embed_dim=tower["width"],
        depth=tower["layers"],
        num_heads=tower["width"] // tower.get("head_width", 64),
        mlp_ratio=tower.get("mlp_ratio", 4),
        act_layer="quick_gelu" if is_quick else "gelu",
    )
