"""Finding and reading checkpoints without running their code, and writing ours for sharing."""

import json
import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from mmext.io.config_text import parse_config
from mmext.io.hub import DamagedError, read_download
from mmext.io.unpickling import UnsafeError, restricted_load
from mmext.io.writing import new_file, written_whole
from mmext.messages import check_version

StrPath = str | os.PathLike[str]

EXPORT_VERSION = 1
BEST = "best_model"
_NUMBERED = re.compile(r"(?:epoch|iter)_(\d+)(?:_step_(\d+))?$")
_TRUSTED = ContextVar("trusted", default=False)


def numbered_checkpoints(folder: StrPath) -> list[Path]:
    """Return a run's ``epoch_N``, ``epoch_N_step_M`` or ``iter_N`` files, oldest first."""
    paths = (path for path in Path(folder).glob("*.pth") if _NUMBERED.match(path.stem))
    return sorted(paths, key=position_of)


def best_checkpoints(folder: StrPath) -> list[Path]:
    """Return the files of a run that keeps its best model: its start, and then that model."""
    return sorted(Path(folder).glob(f"{BEST}_*_[0-9]*.pth"), key=position_of)


def position_of(path: Path) -> tuple[int, int]:
    """Return the finished epochs or iterations that a file's name gives, and the steps beyond."""
    match = _NUMBERED.search(path.stem)
    return (int(match[1]), int(match[2] or 0)) if match else (0, 0)


def latest_checkpoint(folder: StrPath) -> Path | None:
    """Trust the files over ``last_checkpoint``, which a kill or a moved folder leaves stale."""
    if numbered := numbered_checkpoints(folder):
        return numbered[-1]
    pointer = Path(folder, "last_checkpoint")
    recorded = Path(pointer.read_text().strip() if pointer.is_file() else "")
    return next((path for path in (Path(folder, recorded.name), recorded) if path.is_file()), None)


def find_checkpoint(path: StrPath) -> Path:
    """Return ``path`` if it is a file, or a work directory's best model, or else its latest."""
    path = Path(path).expanduser()
    found = path if path.is_file() else [latest_checkpoint(path), *best_checkpoints(path)][-1]
    if found is None:
        raise FileNotFoundError(
            f"No checkpoint at {path}: expected a file, or the work directory of a run "
            "that has saved one."
        )
    if found != path and found.name.startswith(BEST) and not position_of(found)[0]:
        logging.getLogger(__name__).warning(
            "%s stands for the model that its run started from: no epoch has scored higher.", path
        )
    return found


def read_checkpoint(source: StrPath) -> Any:
    """Read all that a safetensors or ``torch.save`` file holds, by path, URL or work directory.

    Raises:
        ValueError: If the file is damaged, or holds objects that could run code when unpickled.
    """
    if "://" in str(source):
        return read_download(str(source), _read_file)
    return _read_file(find_checkpoint(source))


@contextmanager
def trusting(trusted: bool) -> Iterator[None]:
    """Let the checkpoints that are read in this context hold any object, and so run code."""
    token = _TRUSTED.set(trusted)
    try:
        yield
    finally:
        _TRUSTED.reset(token)


def _read_file(path: Path) -> Any:
    try:
        if path.suffix == ".safetensors":
            checkpoint = {"state_dict": load_file(path), "meta": _export_meta(path)}
        elif _TRUSTED.get():
            whole = torch.load(path, map_location="cpu", weights_only=False)
            return whole.state_dict() if isinstance(whole, torch.nn.Module) else whole
        else:
            return restricted_load(path)
    except UnsafeError as error:
        raise ValueError(
            f"Cannot read {path}: it holds {error}, which is unsafe to load. If you trust the "
            "file, add --cfg-options trust_checkpoint=True, or for convert --trust-checkpoint."
        ) from None
    except (FileNotFoundError, PermissionError, MemoryError, ImportError):
        raise
    except Exception as error:  # arbitrary bytes make an unpickler raise nearly anything
        raise DamagedError(f"Cannot read {path}: it is damaged, or is no checkpoint.") from error
    check_version(checkpoint["meta"].get("version", EXPORT_VERSION), EXPORT_VERSION, path)
    return checkpoint


def stored_config(checkpoint: Any) -> dict[str, Any]:
    """Return the config of the run that wrote a training checkpoint; nothing for other files."""
    text = meta_of(checkpoint).get("cfg")
    return parse_config(text) if isinstance(text, str) else {}


def meta_of(checkpoint: Any) -> Mapping[str, Any]:
    meta = checkpoint.get("meta") if isinstance(checkpoint, Mapping) else None
    return meta if isinstance(meta, Mapping) else {}


def dataset_meta_of(checkpoint: Any) -> dict[str, Any]:
    """Return what a checkpoint records of its training data, such as the ``classes``."""
    return meta_of(checkpoint).get("dataset_meta", {})


def is_finished(checkpoint: Mapping[str, Any]) -> bool:
    """Whether a training checkpoint is from the end that its run was set to."""
    meta, loop = checkpoint["meta"], stored_config(checkpoint)["train_cfg"]
    return meta["epoch"] >= loop.get("max_epochs", 0) and meta["iter"] >= loop.get("max_iters", 0)


def write_export(
    path: Path, state: Mapping[str, Tensor], meta: Mapping[str, Any], new: bool = False
) -> None:
    """Write a safetensors file that ``read_checkpoint`` returns with its ``meta``.

    Args:
        new: Refuse to replace a file.
    """
    tensors = {key: value.detach().clone().contiguous() for key, value in state.items()}
    header = {"format": "pt", "mmext": json.dumps({**meta, "version": EXPORT_VERSION})}
    path.parent.mkdir(parents=True, exist_ok=True)
    with (new_file if new else written_whole)(path) as partial:
        partial.write_bytes(save(tensors, header))


def _export_meta(path: Path) -> dict[str, Any]:
    with safe_open(path, "pt") as file:
        return json.loads((file.metadata() or {}).get("mmext", "{}"))
