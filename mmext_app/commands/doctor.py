"""``mmext doctor``."""

import platform

import typer

from mmext.messages import StackError
from mmext.stack import features, installed, require
from mmext_app import PLUGINS

app = typer.Typer()
_SHOWN = ("torch", "mmengine", "mmcv", "mmpretrain", "mmseg", "mmdet", "timm", "open_clip_torch")


@app.command()
def doctor() -> None:
    """Check the installation, and say how to fix it.

    Example: mmext doctor
    """
    import torch

    versions = {"Python": platform.python_version()}
    for module in _SHOWN:
        versions |= installed(module) or {module: "not installed"}
    versions |= installed("transformers")  # not needed, but the toolboxes import it if it is there
    gpus = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]
    versions["GPUs"] = ", ".join(gpus) or "none"
    found = problems()
    print(*(f"{name:22}{version}" for name, version in versions.items()), "", sep="\n")
    print(*(f"{feature:22}{problem or 'works'}" for feature, problem in found.items()), sep="\n")
    raise typer.Exit(all(found.values()))


def problems() -> dict[str, str | None]:
    """Return, for each feature, why it does not work and the remedy, or None."""
    found: dict[str, str | None] = {}
    for plugin in PLUGINS:
        for feature in features(plugin):
            try:
                require(feature, plugin)
                found[feature] = None
            except StackError as error:
                found[feature] = str(error)
    return found
