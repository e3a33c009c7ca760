"""Whether the installed toolboxes can run a plugin, and the command that fixes them if not."""

import io
import re
import sys
from contextlib import redirect_stdout, suppress
from functools import cache
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from typing import Any

from mmext.messages import StackError

_PACKAGES = {  # OneDL's name, and upstream's last release
    "mmengine": ("onedl-mmengine", "mmengine"),
    "mmcv": ("onedl-mmcv", "mmcv==2.1.0"),
    "mmpretrain": ("onedl-mmpretrain", "mmpretrain==1.2.0"),
    "mmseg": ("onedl-mmsegmentation", "mmsegmentation==1.2.2"),
    "mmdet": ("onedl-mmdetection", "mmdet==3.3.0"),
}


def installed(module: str) -> dict[str, str]:
    """Return the versions of the distributions that provide ``module``, by name."""
    found = {}
    for name in _PACKAGES.get(module, (module,)):
        try:
            found[name.partition("=")[0]] = version(name.partition("=")[0])
        except PackageNotFoundError:
            continue
    return found


def register(feature: str, package: str) -> None:
    """Import a plugin's adapters, once it is clear that their toolboxes work."""
    require(feature, package)
    import_module("mmext.engine.registration")
    for part in ("datasets", "engine", "evaluation", "models"):
        _import_quietly(f"{package}.{part}")


def _import_quietly(name: str) -> None:
    """OneDL's toolboxes warn on import about parts that we never use."""
    from mmengine.logging import MMLogger

    logger = MMLogger.get_current_instance()  # made now, so that it keeps the real stdout
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with redirect_stdout(io.StringIO()):
            import_module(name)
    finally:
        logger.disabled = was_disabled


def features(package: str) -> dict[str, tuple[str, ...]]:
    """Return the toolboxes that each of a plugin's features needs, as it declares them."""
    return import_module(f"{package}.needs").NEEDS


def require(feature: str, package: str) -> None:
    """Import what a plugin's ``feature`` needs.

    Raises:
        StackError: With the cause and the remedy.
    """
    for module in ("mmengine", "mmcv", *features(package)[feature]):
        require_module(module, feature)


def require_module(module: str, feature: str) -> None:
    if len(both := list(installed(module))) > 1:
        raise StackError(
            f"{' and '.join(both)} are both installed and overwrite each other. Run: "
            f"pip uninstall {' '.join(both)} && {_install(module)}"
        )
    if find_spec(module) is None:
        raise StackError(
            f"{feature} needs {module}, which is not installed. Run: {_install(module)}"
        )
    _guard_against_transformers()
    try:
        if module in ("mmengine", "mmcv"):
            import_module(module)
        else:
            _import_quietly(f"{module}.models")
            _import_quietly(f"{module}.datasets")
    except Exception as error:  # mismatched packages fail in any way
        raise StackError(f"{feature} needs {module}, {_explain(module, error)}") from error


@cache
def _guard_against_transformers() -> None:
    """Keep an installed transformers from breaking the toolboxes' imports.

    mmpretrain's multimodal models are switched off only if they cannot import. Otherwise they
    would take ``mmpretrain.models`` with them, and with it mmdet's and mmseg's.
    """
    if not installed("transformers") or _transformers_suits_mmpretrain():
        return
    with suppress(Exception):  # if mmpretrain is needed, importing it again reports the cause
        dependency: Any = import_module("mmpretrain.utils.dependency")
        dependency.WITH_MULTIMODAL = False


def _transformers_suits_mmpretrain() -> bool:
    try:
        import_module("transformers.modeling_utils")
    except Exception:
        # It is too new for this torch. The toolboxes catch only ImportError, which None gives.
        sys.modules["transformers.modeling_utils"] = None  # type: ignore[assignment]
        return False
    # Version 4.57 dropped this function from where upstream seeks it, and version 5 altogether.
    home = "pytorch_utils" if "onedl-mmpretrain" in installed("mmpretrain") else "modeling_utils"
    return hasattr(sys.modules.get(f"transformers.{home}"), "find_pruneable_heads_and_indices")


def _explain(module: str, error: Exception) -> str:
    text = str(error)
    if "incompatible" in text:
        return (
            f"which refuses the installed {text.split()[0]}. Upstream's toolboxes work with "
            "torch 2.1, mmcv 2.1.0 and mmengine 0.10. For a newer mmcv, run: "
            f"pip uninstall {' '.join(installed(module))} && pip install {_PACKAGES[module][0]}"
        )
    if re.search(r"mmcv[./]_ext|undefined symbol", text):
        return f"which needs mmcv's ops, compiled for this torch. Run: {_install('mmcv')}"
    if "libGL" in text:
        headless = "pip install --force-reinstall --no-deps opencv-python-headless"
        return f"whose OpenCV needs libGL. Run: {headless}"
    return f"which does not import: {text.splitlines()[0] if text else type(error).__name__}"


def _install(module: str) -> str:
    name = _PACKAGES[module][list(installed("mmengine")) == ["mmengine"]]
    # Built in isolation, or taken from pip's cache of such a build, mmcv has no ops.
    flags = "--force-reinstall --no-deps --no-build-isolation --no-cache-dir " * (module == "mmcv")
    return f"pip install {flags}{name}"
