"""Where the shipped configs are."""

from difflib import get_close_matches
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]

# A wheel has them inside the package; a checkout has them beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def shipped_configs() -> dict[str, Path]:
    return {path.stem: path for path in sorted(CONFIGS.glob("[!_]*/**/*.py"))}


def find_config(name: str) -> Path:
    """Return the file ``name``, or else the shipped config of that name."""
    if Path(name).is_file():
        return Path(name)
    shipped, stem = shipped_configs(), name.removesuffix(".py")
    if stem not in shipped:
        close = "".join(f" Did you mean {match}?" for match in get_close_matches(stem, shipped, 1))
        raise FileNotFoundError(f"{name} is no file and no shipped config.{close}")
    return shipped[stem]
