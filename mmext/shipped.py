"""Where the shipped configs are."""

from pathlib import Path

_PACKAGE = Path(__file__).parent

# A wheel has them inside the package; a checkout has them beside it.
CONFIGS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
