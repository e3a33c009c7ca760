"""What may be built from the config inside a checkpoint, which anyone may have written.

Being registered is not enough: some of the toolboxes' types download, unpickle or ``eval`` what
their arguments say. So the types come from a list, and their arguments name no file, URL or code.
"""

import os
import re
from collections.abc import Callable
from typing import Any, NoReturn

from mmext.config.sections import TOOLBOXES, children, joined

LookUp = Callable[[Any, str], Any]
"""Returns the class that a type's name has in a scope, or None."""

# Any other package's types were registered by the user's own imports.
_LIBRARIES = (*TOOLBOXES, "mmcv", "mmengine")
_SAFE_MODULES = re.compile(
    r"mmcv\.(cnn\.|transforms\.(formatting|processing|wrappers)$)"
    r"|mmengine\.model\.base_model\.data_preprocessor$"
    r"|\w+\.datasets\.transforms\.(auto_augment|formatting|processing|transforms|wrappers)$"
    r"|\w+\.models\.(backbones\.(?!vpd)|necks\.|losses\.|heads\.(?!vqa)|classifiers\.image$)"
    r"|\w+\.models\.(\w+\.)?(reid_)?data_preprocessor$|\w+\.models\.utils\.norm$"
)
_ONLY_FOR_TRAINING = ("base_checkpoint", "batch_augments", "init_cfg", "train_cfg")
_PLACES = re.compile("url|file|path|dir|hub|hf_|cache|backend_args|pretrained_|timm_model")
_WORDS = re.compile(r"[\w .*?!\[\]+-]*")


def vetted(node: Any, look_up: LookUp, scope: str, path: str) -> Any:
    """Return a copy of a stored section that is safe to build, without its starting weights.

    Raises:
        ValueError: Naming the first entry that could run code, write a file or fetch a URL.
    """
    if isinstance(node, list | tuple):
        return type(node)(vetted(v, look_up, scope, joined(path, i)) for i, v in children(node))
    if isinstance(node, str):
        _check_text(node, path)
    if not isinstance(node, dict):
        return node
    scope = node.get("_scope_", scope)
    if scope not in _LIBRARIES:
        _refuse(f"{path}._scope_", scope, "is no toolbox")
    kind = look_up(node.get("type"), scope)
    module = getattr(kind, "__module__", "")
    # The toolboxes' wrappers of timm download while they are built, and one does so by default.
    safe: dict[str, Any] = dict(pretrained=False) if module.endswith(".timm_backbone") else {}
    for key, value in node.items():
        where, holds_text = joined(path, key), isinstance(value, str | dict | list | tuple)
        if key in _ONLY_FOR_TRAINING:
            continue
        if key == "type":
            check_type(kind, value, where)
        elif key == "pretrained":  # the checkpoint holds the weights, except a teacher's by its tag
            is_tag = isinstance(value, str) and value.isidentifier() and not _is_library(module)
            value = value if is_tag else safe.get(key)
        elif key == "checkpoint" and isinstance(value, str):  # a teacher's, for our own reader
            if "://" in value:
                _refuse(where, value, "is a URL")
        elif (
            value
            and holds_text
            and _PLACES.search(str(key).replace("drop_path", "").replace("direction", ""))
        ):
            _refuse(where, value, "names a file or a download")
        else:
            value = vetted(value, look_up, scope, where)
        safe[key] = value
    return safe


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


def check_type(kind: Any, name: object, path: str) -> None:
    if kind is None:
        _refuse(path, name, "is no registered type. If it is your own, import its module first")
    module = getattr(kind, "__module__", "")
    is_safe = _SAFE_MODULES.match(module) and "Albu" not in str(name)
    if _is_library(module) and not is_safe:
        _refuse(path, name, "may read files or download")


def _check_text(text: str, path: str) -> None:
    if not _WORDS.fullmatch(text) or os.path.isfile(text):
        _refuse(path, text, "could name a file, a URL or code")


def _refuse(path: str, value: object, cause: str) -> NoReturn:
    raise ValueError(
        f"The checkpoint's config is unsafe to build: {path}={value!r} {cause}. Give a config of "
        "your own with --config or, if you trust the file, --cfg-options trust_checkpoint=True."
    )
