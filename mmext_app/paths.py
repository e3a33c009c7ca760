"""Checking the paths that a command is given. Nothing here imports torch for a wrong one."""

import re
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path

from mmext.io.config_text import parse_config

_BACKBONE_NAME = re.compile(r"[\w-]+\.(?!pth|safetensors)[\w-]+")


def check_exists(place: str | Path, advice: str = "") -> None:
    if not _is_there(place):
        advice = advice or nearest_path(place)
        raise FileNotFoundError(f"There is no file or folder {place}. {advice}".strip())


def check_weights(source: str | Path, may_be_name: bool = False) -> None:
    """Refuse what is no path, no URL and, if allowed, nothing like a backbone's name."""
    if _is_there(source) or (may_be_name and _BACKBONE_NAME.fullmatch(str(source))):
        return
    names = "A backbone's name ends in a tag, as resnet18.tv_in1k does." * may_be_name
    raise FileNotFoundError(f"No checkpoint at {source}. {nearest_path(source) or names}".strip())


def has_checkpoint(folder: Path) -> bool:
    return any(folder.glob("*.pth"))


def saved_config(run: Path) -> Path:
    """Return the config that a run saved. Of several, it is the one that its checkpoint fits."""
    files = sorted(run.glob("*.py"), key=lambda path: path.stat().st_mtime, reverse=True)
    if not (files and has_checkpoint(run)):
        raise FileNotFoundError(f"{run} is no run: it lacks a checkpoint or its saved config.")
    if len(files) == 1:
        return files[0]
    from mmext.io.checkpoints import read_checkpoint, stored_config

    trained = stored_config(read_checkpoint(run))
    for file in files:
        with suppress(ValueError):  # the user's own code may lie there too
            saved = parse_config(file.read_text("utf-8"))
            if all(saved.get(key) == trained.get(key) for key in ("model", "train_dataloader")):
                return file
    raise ValueError(f"None of the configs in {run} fits its checkpoint. Give the one to use.")


def _is_there(place: str | Path) -> bool:
    # Path turns a URL's two slashes into one.
    return bool(re.match(r"[\w-]{2,}:/", str(place))) or Path(place).expanduser().exists()


def nearest_path(place: str | Path) -> str:
    """Suggest a neighbour with a similar name, if there is one."""
    path = Path(place)
    names = [each.name for each in path.expanduser().parent.glob("*")]
    nearest = get_close_matches(path.name, names, 1, 0.75)
    return "".join(f"Did you mean {path.with_name(name)}?" for name in nearest)
