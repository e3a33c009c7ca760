"""Building any of timm's models, or the image tower of one of open_clip's, by name."""

import re
import sys
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor

from mmext.backbones.clip import download_clip, tower_in_timm
from mmext.io.checkpoints import StrPath, find_checkpoint
from mmext.io.hub import DamagedError, downloading, read_download
from mmext.io.weights import (
    WeightMismatchError,
    load_weights,
    network_in,
    read_weights,
    under_prefix,
)

PRETRAINED = "the backbone's pretrained"
HEADS = ("head.", "head_dist.", "fc.", "classifier.", "pre_logits.", "decoder_")
"""What classifiers and self-supervised trainers put on a network."""


def resolve(name: str) -> tuple[str, dict[str, Any]]:
    """Return timm's name and arguments for ``name``. Only the libraries' own lists are read.

    Args:
        name: A model of timm or open_clip with its tag, which fixes the activation and the input
            normalisation: ``convnext_tiny.fb_in22k`` or ``ViT-B-16.openai``.
    """
    import timm

    family, _, tag = name.partition(".")
    known = timm.list_pretrained(f"{family}.*")
    if name in known or (timm.is_model(name) and not known and not tag):
        # timm lists some CLIP weights under a GELU architecture, with only a note to say so.
        notes = getattr(timm.get_pretrained_cfg(name), "notes", "")
        is_quick = "QuickGELU" in str(notes) and "quickgelu" not in family
        return name, dict(act_layer="quick_gelu") if is_quick else {}
    if tower := tower_in_timm(family, tag, is_in_timm=bool(known)):
        return tower
    # Without a tag timm picks one, and a local file would get that tag's normalisation.
    advice = f"Give one of {known}." if known else "timm.list_pretrained() has the names."
    raise ValueError(f"Unknown timm model '{name}'. {advice}")


def is_backbone_name(weights: StrPath) -> bool:
    """Whether a user's ``weights`` name a backbone, and not a checkpoint's place.

    Raises:
        FileNotFoundError: If they look like a name, but are neither.
    """
    name = str(weights)
    if Path(name).exists() or not re.fullmatch(r"[\w-]+(\.(?!pth|safetensors)[\w-]+)?", name):
        return False
    try:
        resolve(name)
    except ValueError as error:
        raise FileNotFoundError(f"No checkpoint at {name}, and no backbone. {error}") from None
    return True


def create_model(
    name: str, weights: bool | StrPath = False, option: str = PRETRAINED, **kwargs: Any
) -> Any:
    """Build a timm model with no classifier. Its ``pretrained_cfg`` has the normalisation.

    Args:
        name: See ``resolve``.
        weights: True for the hub's; a path, URL or work directory; or False for random ones.
        option: What an error calls the setting that takes a local file.
        **kwargs: Passed to timm.
    """
    import timm

    model_name, options = resolve(name)
    with downloading(name, option):
        if weights is True and model_name != name:
            weights = download_clip(*name.split(".", 1))
        model = timm.create_model(
            model_name, pretrained=weights is True, **{"num_classes": 0, **options, **kwargs}
        )
    if weights and weights is not True:
        _load_file(model, str(weights))
    return model


def pretrained_weights(name: str, pretrained: bool | StrPath) -> dict[str, Tensor]:
    """Download the timm model ``name`` if ``pretrained`` is True, or else read that path or URL.

    A file may hold the network inside a larger model, as those of self-supervised trainers do.
    """
    if pretrained is not True:
        firsts = ("conv1.weight", "conv1.0.weight", "features.0.weight", "layer0.0.weight")
        return network_in(read_weights(str(pretrained)), firsts, str(pretrained))
    import timm

    with downloading(name, PRETRAINED):
        return timm.create_model(name, pretrained=True).state_dict()


def _load_file(model: Any, source: str) -> None:
    if source.endswith(".npz"):
        if "://" in source:
            read_download(source, partial(_load_arrays, model))
        else:
            _load_arrays(model, find_checkpoint(source))
        return
    state, own = read_weights(source), model.state_dict()
    if not under_prefix(state, "visual."):  # timm converts a whole CLIP itself
        state = network_in(state, [next(iter(own))], source)
    if "decoder_embed.weight" in state:  # by that key timm would take MAE's file for DINOv2's
        state.pop("mask_token", None)
    if "cls_token" in own:  # DINOv2's trainer keeps the blocks in chunks
        state = {re.sub(r"^blocks\.\d+(?=\.\d)", "blocks", k): v for k, v in state.items()}
    heads = (*HEADS, *_classifiers(model))

    def headless(state: dict[str, Tensor]) -> dict[str, Tensor]:
        return {k: v for k, v in state.items() if k in own or not k.startswith(heads)}

    # timm tells its own files from foreign ones by their classifier, which ours may lack.
    fits = {k: v.shape for k, v in headless(state).items()} == {k: v.shape for k, v in own.items()}
    translate = getattr(sys.modules[type(model).__module__], "checkpoint_filter_fn", None)
    if translate and not fits:
        try:
            state = translate(state, model)
        except (AssertionError, AttributeError, LookupError, RuntimeError) as error:
            raise WeightMismatchError(
                f"The weights in {source} do not fit this {type(model).__name__}: {error}"
            ) from None
    load_weights(model, headless(state), source)


def _classifiers(model: Any) -> list[str]:
    names = model.pretrained_cfg.get("classifier") or []
    return [f"{name}." for name in ([names] if isinstance(names, str) else names)]


def _load_arrays(model: Any, path: Path) -> None:
    if not zipfile.is_zipfile(path) or not hasattr(model, "load_pretrained"):
        raise DamagedError(f"Cannot read {path}: it is damaged, or is no checkpoint.")
    model.load_pretrained(str(path))
