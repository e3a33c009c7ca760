"""What may be built from the config inside a checkpoint, which anyone may have written.

Being registered is not enough: some of the toolboxes' types download, unpickle or ``eval`` what
their arguments say. So the types come from a list, and their arguments name no file, URL or code.
"""

import os
import re
from importlib.util import find_spec
from typing import Any, NoReturn

from mmengine import ConfigDict
from mmengine.registry import Registry

from mmext.engine.sections import TOOLBOXES, children, joined, registered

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


def vetted(node: Any, registry: Registry, scope: str, path: str) -> Any:
    """Return a copy of a stored section that is safe to build, without its starting weights.

    Raises:
        ValueError: Naming the first entry that could run code, write a file or fetch a URL.
    """
    if isinstance(node, list | tuple):
        return type(node)(vetted(v, registry, scope, joined(path, i)) for i, v in children(node))
    if isinstance(node, str):
        _check_text(node, path)
    if not isinstance(node, dict):
        return node
    scope = node.get("_scope_", scope)
    if scope not in _LIBRARIES:
        _refuse(f"{path}._scope_", scope, "is no toolbox")
    safe = ConfigDict()
    for key, value in node.items():
        where, holds_text = joined(path, key), isinstance(value, str | dict | list | tuple)
        if key in _ONLY_FOR_TRAINING:
            continue
        if key == "type" or (str(key).endswith("cfg") and isinstance(value, str)):
            _check_type(registered(registry, value, scope), value, where)
        elif key == "pretrained" and not re.fullmatch(r"\w+", str(value or "")):
            value = None  # the checkpoint holds the weights; a plain word is a teacher's tag
        elif key == "pretrained":
            value = False if value is True else value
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
            value = vetted(value, registry, scope, where)
        safe[key] = value
    return safe


def _check_type(kind: Any, name: object, path: str) -> None:
    if kind is None:
        _refuse(path, name, "is no registered type. If it is your own, import its module first")
    module = getattr(kind, "__module__", "")
    is_safe = _SAFE_MODULES.match(module) and "Albu" not in str(name)
    if module.partition(".")[0] in _LIBRARIES and not is_safe:
        _refuse(path, name, "may read files or download")


def _check_text(text: str, path: str) -> None:
    package, dot, _ = text.partition(".")
    is_code = dot and package.isidentifier() and find_spec(package) and ".tuning." not in path
    if is_code or not _WORDS.fullmatch(text) or os.path.isfile(text):
        _refuse(path, text, "could name a file, a URL or code")


def _refuse(path: str, value: object, cause: str) -> NoReturn:
    raise ValueError(
        f"The checkpoint's config is unsafe to build: {path}={value!r} {cause}. Give a config of "
        "your own with --config or, if you trust the file, --cfg-options trust_checkpoint=True."
    )
