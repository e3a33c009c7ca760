"""The config that a run saved in its work directory. mmengine would execute it, so look first."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmext.config.sections import TOOLBOXES, entry_at, leaves
from mmext.io.config_text import parse_config

_LIBRARIES = "|".join((*TOOLBOXES, "mmcv", "mmengine"))
_OUR_MODULE = re.compile(r"mmext_(mrmae|spcl|svf)\.(plugin|detection|segmentation)")
# A registry imports any other dotted name.
_REGISTERED = re.compile(rf"\w+|({_LIBRARIES})\.[A-Z]\w*")
_SYNTAX = (ast.Module, ast.Assign, ast.Name, ast.expr_context, ast.Call, ast.keyword)
_VALUES = (ast.Constant, ast.UnaryOp, ast.USub, ast.Dict, ast.List, ast.Tuple)


def has_checkpoint(folder: Path) -> bool:
    return any(folder.glob("*.pth"))


def saved_config(run: Path) -> tuple[Path, dict[str, Any]]:
    """Return the file that a run saved, and its values. Of several, its checkpoint decides."""
    configs = list(_saved_configs(run))
    if not configs:
        raise FileNotFoundError(
            f"{run} is no run: it lacks a checkpoint, or a config as a run saves it. Give a TASK "
            "or a CONFIG first."
        )
    if len(configs) == 1:
        return configs[0]
    from mmext.io.checkpoints import read_checkpoint, stored_config

    trained = stored_config(read_checkpoint(run))
    for file, saved in configs:
        if all(saved.get(key) == trained.get(key) for key in ("model", "train_dataloader")):
            return file, saved
    raise ValueError(f"None of the configs in {run} fits its checkpoint. Give the one to use.")


def other_data(run: Path, data: str) -> str | None:
    """Return what the latest run in a folder trained on, unless that is ``data`` or has moved."""
    root = next((saved.get("data_root") for _, saved in _saved_configs(run)), None)
    if not root:
        return None
    with suppress(OSError):
        if not Path(root).expanduser().samefile(Path(data).expanduser()):
            return root
    return None


def check_imports(file: Path, saved: dict[str, Any]) -> None:
    """Refuse a saved config that would import other code, or let its checkpoint run any."""
    if entry := next(_foreign_entries(saved), None):
        raise ValueError(
            f"{file} could run code that is no part of mmext: it has {entry}. If you trust this "
            "run, add --cfg-options trust_checkpoint=True."
        )


def _foreign_entries(saved: dict[str, Any]) -> Iterator[str]:
    if saved.get("runner_type") != "MMExtRunner":  # the others unpickle whatever they are given
        yield f"runner_type={saved.get('runner_type')}"
    if saved.get("trust_checkpoint"):
        yield "trust_checkpoint=True"
    imports = entry_at(saved, "custom_imports.imports") or []
    if not all(_OUR_MODULE.fullmatch(str(module)) for module in imports):
        yield f"custom_imports.imports={imports}"
    for path, value in leaves(saved):
        key = path.rpartition(".")[2]
        is_type = key in ("type", "constructor", "collate_fn") and isinstance(value, str)
        is_scope = key in ("default_scope", "_scope_")
        if (is_type and not _REGISTERED.fullmatch(value)) or (
            is_scope and not re.fullmatch(_LIBRARIES, str(value))
        ):
            yield f"{path}={value}"


def _saved_configs(run: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield them with their values, the latest first. Any other Python file may lie there too."""
    files = run.glob("*.py") if has_checkpoint(run) else ()
    for file in sorted(files, key=lambda path: path.stat().st_mtime, reverse=True):
        with suppress(ValueError, SyntaxError):
            text = file.read_text("utf-8")
            if _is_plain(text) and "work_dir" in (saved := parse_config(text)):
                yield file, saved


def _is_plain(text: str) -> bool:
    """Whether executing it only assigns values. mmengine fills in ``{{ }}`` beforehand."""
    nodes = list(ast.walk(ast.parse(text)))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    return (
        "{{" not in text
        and all(isinstance(node, (*_SYNTAX, *_VALUES)) for node in nodes)
        and all(name.id in ("dict", "float") for name in names if isinstance(name.ctx, ast.Load))
        and all(name.id != "_base_" for name in names)
    )
