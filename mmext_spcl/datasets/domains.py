"""The training data of SpCL: a labelled source, an unlabelled target, or both."""

import hashlib
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from mmdet.registry import DATASETS
from mmengine.dataset import Compose
from torch.utils.data import Dataset

from mmext.seeding import seeded


class Draw(NamedTuple):
    """A picture to train on.

    Attributes:
        picture: Its index in the data set.
        seed: Alone decides the augmentation, which is thus the same for any number of workers
            and after a resume.
        peers: The index at this place of the batch in each process, this one included.
    """

    picture: int
    seed: int
    peers: list[int]


class Domain:
    """One domain's pictures, in sorted path order.

    Attributes:
        identities: Numbered from 0, or None unless all are known and there are several.
    """

    def __init__(self, cfg: dict[str, Any] | None) -> None:
        rows = DATASETS.build({**cfg, "serialize_data": False}).data_list if cfg else []
        # Arrays, not lists: forked workers would copy lists page by page.
        self.paths = np.array([os.path.abspath(row["img_path"]) for row in rows], str)
        self.cameras = np.array([row["camera"] for row in rows], np.int64)
        labels = np.array([row["gt_label"] for row in rows], np.int64)
        names, numbers = np.unique(labels, return_inverse=True)
        # A lone identity is a folder that merely wraps the pictures.
        self.identities = numbers if all(names >= 0) and len(names) != 1 else None

    def __len__(self) -> int:
        return len(self.paths)


@DATASETS.register_module()
class SpCLDataset(Dataset):
    """The source's pictures followed by the target's, each with its row in the hybrid memory.

    An item is either an index, for the picture through ``memory_pipeline``, or a ``Draw``, for
    the picture through ``pipeline``. No pseudo-label passes through here.

    Args:
        pipeline: The training transforms.
        memory_pipeline: The test transforms, with which the memory is filled.
        target: Config of the data set whose identities are not trained on.
        source: Config of a labelled data set.
    """

    def __init__(
        self,
        pipeline: Sequence[dict[str, Any]],
        memory_pipeline: Sequence[dict[str, Any]],
        target: dict[str, Any] | None = None,
        source: dict[str, Any] | None = None,
    ) -> None:
        if not (target or source):
            raise ValueError("SpCLDataset needs a target, a source, or both.")
        self.source, self.target = Domain(source), Domain(target)
        if self.source.identities is None:
            raise ValueError(
                "Every source picture needs one of several identities: use one folder per "
                "identity, or a CSV with an identity column."
            )
        if source and target:
            real = [
                set(map(os.path.realpath, d.paths.tolist())) for d in (self.source, self.target)
            ]
            if shared := real[0] & real[1]:
                raise ValueError(
                    f"{len(shared)} pictures, such as {min(shared)}, are in both the source and "
                    "the target, whose identities would be trained on. Check both data_roots."
                )
        self.source_classes = len(np.unique(self.source.identities))
        self.memory_rows = np.concatenate(
            [self.source.identities, self.source_classes + np.arange(len(self.target))]
        )
        self.paths = np.concatenate([self.source.paths, self.target.paths])
        self.pipeline, self.memory_pipeline = Compose(pipeline), Compose(memory_pipeline)
        self.metainfo: dict[str, Any] = {}

    def fingerprint(self) -> bytes:
        """Identify which picture feeds which memory row, wherever the data is mounted."""
        digest = hashlib.sha256(self.memory_rows.tobytes())
        for paths in (self.source.paths.tolist(), self.target.paths.tolist()):
            start = len(os.path.commonpath(paths)) if paths else 0
            digest.update(os.fsencode("\n".join(path[start:] for path in paths)))
        return digest.digest()

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, item: int | Draw) -> dict[str, Any]:
        index = item.picture if isinstance(item, Draw) else item
        sample = dict(
            img_path=str(self.paths[index]),
            gt_label=-1,
            memory_row=int(self.memory_rows[index]),
            is_source=index < len(self.source),
        )
        if not isinstance(item, Draw):
            return self.memory_pipeline(sample)
        with seeded(item.seed):
            return self.pipeline({**sample, "peer_rows": self.memory_rows[item.peers].tolist()})
