"""Checking the paths that a command is given. Nothing here imports torch for a wrong one."""

import re
from difflib import get_close_matches
from pathlib import Path

_BACKBONE_NAME = re.compile(r"[\w-]+\.(?!pth|safetensors)[\w-]+")


def check_exists(place: str | Path, advice: str = "") -> None:
    if not _is_there(place):
        advice = advice or nearest_path(place)
        raise FileNotFoundError(f"There is no file or folder {place}. {advice}".strip())


def check_weights(source: str | Path, may_be_name: bool = False) -> None:
    """Refuse what is no path, no URL and, if allowed, nothing like a backbone's name."""
    if _is_there(source) or (may_be_name and _BACKBONE_NAME.fullmatch(str(source))):
        return
    is_bare = may_be_name and not {".", "/"} & set(str(source))
    names = "A backbone's name ends in a tag, as resnet18.tv_in1k does." * is_bare
    raise FileNotFoundError(f"No checkpoint at {source}. {nearest_path(source) or names}".strip())


def _is_there(place: str | Path) -> bool:
    # Path turns a URL's two slashes into one.
    return bool(re.match(r"[\w-]{2,}:/", str(place))) or Path(place).expanduser().exists()


def nearest_path(place: str | Path) -> str:
    """Suggest a neighbour with a similar name, if there is one."""
    path = Path(place)
    names = [each.name for each in path.expanduser().parent.glob("*")]
    nearest = get_close_matches(path.name, names, 1, 0.75)
    return "".join(f"Did you mean {path.with_name(name)}?" for name in nearest)
