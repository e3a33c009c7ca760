"""Finding and reading checkpoints without running their code, and writing ours for sharing."""

import json
import os
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from mmext.compat import restricted_load
from mmext.io.config_text import parse_config
from mmext.io.unpickling import allowed_globals
from mmext.io.writing import written_whole

StrPath = str | os.PathLike[str]

EXPORT_VERSION = 1


def numbered_checkpoints(folder: StrPath) -> list[Path]:
    """Return a run's ``epoch_N.pth`` or ``iter_N.pth`` files, oldest first."""
    paths = (p for p in Path(folder).glob("*.pth") if re.fullmatch(r"(epoch|iter)_\d+", p.stem))
    return sorted(paths, key=step_of)


def step_of(path: Path) -> int:
    return int(path.stem.rpartition("_")[2])


def latest_checkpoint(folder: StrPath) -> Path | None:
    """Trust the files over ``last_checkpoint``, which a kill or a moved folder leaves stale."""
    if numbered := numbered_checkpoints(folder):
        return numbered[-1]
    pointer = Path(folder, "last_checkpoint")
    recorded = Path(pointer.read_text().strip() if pointer.is_file() else "")
    return next((path for path in (Path(folder, recorded.name), recorded) if path.is_file()), None)


def find_checkpoint(path: StrPath) -> Path:
    """Return ``path`` if it is a file, or the latest checkpoint if it is a run's work directory."""
    path = Path(path).expanduser()
    found = path if path.is_file() else latest_checkpoint(path)
    if found is None:
        raise FileNotFoundError(
            f"No checkpoint at {path}: expected a file, or the work directory of a run "
            "that has saved one."
        )
    return found


def read_checkpoint(path: StrPath) -> Any:
    """Read all that a safetensors file, a ``torch.save`` file or a work directory holds.

    Raises:
        ValueError: If the file is damaged, or holds objects that could run code when unpickled.
    """
    path = find_checkpoint(path)
    try:
        if path.suffix == ".safetensors":
            return {"state_dict": load_file(path), "meta": _export_meta(path)}
        return restricted_load(path, allowed_globals())
    except (pickle.UnpicklingError, SafetensorError, RuntimeError, EOFError, OSError) as error:
        refused = re.search(r"GLOBAL (\S+)", str(error))
        raise ValueError(
            f"Cannot read {path}: it holds {refused[1]}, which is unsafe to load. If you trust "
            "the file, save its state dict alone; training and testing also take "
            "--cfg-options trust_checkpoint=True."
            if refused
            else f"Cannot read {path}: it is damaged, or is no checkpoint."
        ) from error


def is_finished(checkpoint: Mapping[str, Any]) -> bool:
    """Whether a training checkpoint is from the last epoch that its run was set to."""
    meta = checkpoint["meta"]
    return meta["epoch"] >= parse_config(meta["cfg"])["train_cfg"].get("max_epochs", 0)


def write_export(path: Path, state: Mapping[str, Tensor], meta: Mapping[str, Any]) -> None:
    """Write a safetensors file that ``read_checkpoint`` returns with its ``meta``."""
    tensors = {key: value.detach().clone().contiguous() for key, value in state.items()}
    header = {"format": "pt", "mmext": json.dumps({**meta, "version": EXPORT_VERSION})}
    path.parent.mkdir(parents=True, exist_ok=True)
    with written_whole(path) as partial:
        partial.write_bytes(save(tensors, header))


def _export_meta(path: Path) -> dict[str, Any]:
    with safe_open(path, "pt") as file:
        meta = json.loads((file.metadata() or {}).get("mmext", "{}"))
    if meta.get("version", EXPORT_VERSION) > EXPORT_VERSION:
        raise ValueError(f"{path} has format version {meta['version']}. Upgrade mmext.")
    return meta
