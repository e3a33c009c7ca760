"""What a checkpoint records of its run beside the config: the data, the batch and other weights."""

import json
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from mmengine import Config
from mmengine.dist import get_world_size
from mmengine.registry import DATASETS
from torch.utils.data import DataLoader

from mmext.config.sections import leaves, sections
from mmext.data.digests import file_digests
from mmext.engine.registries import registered
from mmext.io.checkpoints import find_checkpoint, meta_of
from mmext.io.record import FORMAT_VERSION, record_of

_MOST_READ = 50_000  # samples whose files are read whole; of the others only the size counts
_FILES = ("img_path", "seg_map_path")
_WEIGHT_SETTINGS = ("checkpoint", "load_from", "pretrained")
_LABELS = ("camera", "gt_label")
_OBJECT_LABELS = ("bbox", "bbox_label", "ignore_flag", "mask")


@dataclass(frozen=True)
class Samples:
    """The training samples in their order.

    Attributes:
        sums: A checksum of each one's files and labels, wherever those are and however named.
    """

    names: list[str]
    sums: torch.Tensor


def training_samples(dataset: Any) -> Samples:
    rows = list(_rows(dataset))
    read = [path for paths, _ in rows[:: len(rows) // _MOST_READ + 1] for path in paths]
    read = [path for path in dict.fromkeys(read) if os.path.isfile(path)]
    digests = dict(zip(read, file_digests(read), strict=True))
    sums = [
        zlib.crc32(str([digests.get(path) or _size(path) for path in paths]).encode(), labels)
        for paths, labels in rows
    ]
    return Samples([next(iter(paths), "") for paths, _ in rows], torch.tensor(sums))


def _rows(dataset: Any) -> Iterator[tuple[list[str], int]]:
    """Yield each sample's files, and a checksum of its labels.

    A data set that is not mmengine's may have ``data_infos()``, which yields the same dicts.
    """
    if hasattr(dataset, "data_infos"):
        infos = dataset.data_infos()
    else:
        infos = (
            map(dataset.get_data_info, range(len(dataset)))
            if hasattr(dataset, "get_data_info")
            else ()
        )
    for info in infos:
        objects = [[*map(one.get, _OBJECT_LABELS)] for one in info.get("instances", ())]
        labels = json.dumps([*map(info.get, _LABELS), objects], default=_as_list, sort_keys=True)
        yield [str(info[key]) for key in _FILES if info.get(key)], zlib.crc32(labels.encode())


def _as_list(value: Any) -> Any:
    return value.decode() if isinstance(value, bytes) else np.asarray(value).tolist()


def _size(path: str) -> int | None:
    return os.path.getsize(path) if os.path.isfile(path) else None  # a remote one has none


def weight_files(cfg: Mapping[str, Any]) -> dict[str, str]:
    """Return the paths of the weights that a run starts from or uses, by setting."""
    settings = leaves({key: cfg.get(key) for key in ("load_from", "model")})
    return {k: v for k, v in settings if k.endswith(_WEIGHT_SETTINGS) and isinstance(v, str)}


def weights_digest(source: str) -> str | None:
    """Return None for what is no file or run on this disk: a URL, a tag, or one that is gone."""
    with suppress(OSError):
        return file_digests([find_checkpoint(source)])[0]
    return None


def make_record(cfg: Config, loader: DataLoader, samples: Samples) -> dict[str, Any]:
    return dict(
        version=FORMAT_VERSION,
        samples=samples.sums,
        batch=total_batch(cfg, loader, get_world_size()),
        files={setting: weights_digest(path) for setting, path in weight_files(cfg).items()},
        dataset_options={
            section["type"]: {key: section[key] for key in options if key in section}
            for section, options in _versioned_datasets(cfg)
        },
    )


def total_batch(cfg: Any, loader: DataLoader, processes: int) -> int:
    """A batch sampler that has a ``total`` takes ``batch_size`` for all processes together."""
    size = cfg["train_dataloader"].get("batch_size", 1)
    return size if hasattr(loader.batch_sampler, "total") else size * processes


def read_data_as_before(cfg: Any, checkpoint: Any) -> None:
    """Have ``cfg`` read its data as the run of ``checkpoint`` did, unless it says otherwise.

    A data set whose defaults have changed, such as which images it holds out, lists the former
    ones in ``released_options``. They are those of every checkpoint without a record.
    """
    if not {"cfg", "inference"} & meta_of(checkpoint).keys():
        return
    recorded = record_of(checkpoint).get("dataset_options")
    for section, former in _versioned_datasets(cfg):
        options = former if recorded is None else recorded.get(section["type"], {})
        section.update({k: options[k] for k in former if k in options and k not in section})


def keep_classes(cfg: Any, earlier: Mapping[str, Any]) -> None:
    """Give the data sets that leave ``classes`` to their files those that a run was given."""
    given = (earlier.get("train_dataloader") or {}).get("dataset", {}).get("classes")
    for split in ("train", "val", "test"):
        dataset = (cfg.get(f"{split}_dataloader") or {}).get("dataset", {})
        if given and dataset.get("classes", ()) is None:
            dataset["classes"] = given


def _versioned_datasets(cfg: Any) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
    for section in sections([cfg.get(f"{s}_dataloader") for s in ("test", "val", "train")]):
        kind = registered(DATASETS, section.get("type"), cfg.get("default_scope") or "")
        if options := getattr(kind, "released_options", None):
            yield section, options
