"""The training data of SpCL: a labelled source, an unlabelled target, or both."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
from mmdet.registry import DATASETS
from mmengine.dataset import Compose
from torch.utils.data import Dataset

from mmext.data.crops import Crop, concurrent_tracklets
from mmext.seeding import Draw
from mmext_spcl.core.constraints import Constraints
from mmext_spcl.datasets.cutting import cut_boxes

_JUNK_SHARE = 0.05


class Domain:
    """One domain's images, in sorted path order.

    Attributes:
        identities: Numbered from 0, or None unless all are known and there are several.
        tracklets: Numbered from 0, with -1 for a crop that is in none.
        known: The numbers of the identities that the user gave, with -1 for the other crops.
            Those that are in a val or test split too count as unknown.
        shared: How many of the latter would otherwise have been trained on.
        is_table: Whether a file lists the crops and their labels.
        offered: Those that may be trained on: the labels of a table that leaves others blank.
        taught: Those of them that are not withheld.
        boxes: (N, 4) corners in the frames, or zeros where the whole image is the crop.
    """

    def __init__(self, cfg: dict[str, Any] | None) -> None:
        dataset = DATASETS.build({**cfg, "serialize_data": False}) if cfg else None
        rows = dataset.data_list if dataset else []
        self.doubt = getattr(dataset, "doubt", "")
        self.counts: dict[str, tuple[int, int]] = getattr(dataset, "class_counts", dict)()
        # Arrays, not lists: forked workers would copy lists page by page.
        self.paths = np.array([os.path.abspath(row["img_path"]) for row in rows], str)
        self.cameras = np.array([row["camera"] for row in rows], np.int64)
        self.tracklets = np.array([row.get("tracklet", -1) for row in rows], np.int64)
        boxes = [row.get("box") or (0, 0, 0, 0) for row in rows]
        self.boxes = np.array(boxes, np.int64).reshape(-1, 4)
        labels = np.array([row["gt_label"] for row in rows], np.int64)
        names, numbers = np.unique(labels, return_inverse=True)
        # A lone identity is a folder that merely wraps the images.
        self.identities: Any = numbers if all(names >= 0) and len(names) != 1 else None
        self.known = np.array([row.get("known", row["gt_label"]) for row in rows], np.int64)
        # Neither folders nor a few junk rows say that the other labels are to be trained on.
        self.is_table = os.path.isfile(getattr(dataset, "root", "")) or bool(self.boxes.any())
        is_partial = self.is_table and (self.known < 0).sum() > _JUNK_SHARE * len(rows)
        scored = getattr(dataset, "scored_identities", ())
        is_scored = np.array([row.get("identity") in scored for row in rows], bool)
        self.shared = len(np.unique(self.known[is_scored])) * is_partial
        self.known[is_scored] = -1
        self.offered = self.taught = np.where(is_partial, self.known, -1)
        timed = (
            Crop("", tracklet=str(row["tracklet"]), video=row["video"], frame=row["frame"])
            for row in rows
            if row.get("tracklet", -1) >= 0 and "frame" in row
        )
        self._apart = np.array(sorted(concurrent_tracklets(timed)), np.int64).reshape(-1, 2)

    def withhold(self, identities: np.ndarray) -> None:
        """Keep the labels of these ``known`` identities out of training, to score on them."""
        self.taught = np.where(np.isin(self.taught, identities), -1, self.taught)

    def views(self, rows: np.ndarray) -> np.ndarray:
        """Number crops alike that are no test of each other: one camera's, or one tracklet's."""
        if len(np.unique(self.cameras[rows])) > 1:
            return self.cameras[rows]
        return np.where(self.tracklets[rows] < 0, -1 - rows, self.tracklets[rows])

    def constraints(self) -> Constraints | None:
        """Return what tracklets and labels say about the crops, if anything."""
        if (self.tracklets < 0).all() and (self.taught < 0).all():
            return None
        apart = [(int(one), int(other)) for one, other in self._apart]
        return Constraints(self.tracklets, apart, self.taught)

    def __len__(self) -> int:
        return len(self.paths)

    def crop(self, index: int) -> Crop:
        left, top, right, bottom = self.boxes[index].tolist()
        return Crop(str(self.paths[index]), box=(left, top, right, bottom) if right else None)

    def crops(self) -> Iterator[Crop]:
        return map(self.crop, range(len(self)))


@DATASETS.register_module()
class SpCLDataset(Dataset):
    """The source's images followed by the target's, each with its row in the hybrid memory.

    A plain index gives the image through ``memory_pipeline``, and a ``Draw`` through ``pipeline``.
    No pseudo-label passes through here.

    Args:
        pipeline: The training transforms.
        memory_pipeline: The test transforms, with which the memory is filled.
        target: Config of the data set that is clustered.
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
                "Every source image needs one of several identities: use one folder per "
                f"identity, or a CSV with an identity column. {self.source.doubt}".strip()
            )
        if source and target:
            real = [
                {str(crop._replace(path=os.path.realpath(crop.path))) for crop in domain.crops()}
                for domain in (self.source, self.target)
            ]
            if shared := real[0] & real[1]:
                raise ValueError(
                    f"{len(shared)} images, such as {min(shared)}, are in both the source and "
                    "the target, whose identities would be trained on. Check both data_roots."
                )
        self.source_classes = len(np.unique(self.source.identities))
        self.memory_rows = np.concatenate(
            [self.source.identities, self.source_classes + np.arange(len(self.target))]
        )
        self.paths = np.concatenate([self.source.paths, self.target.paths])
        self.pipeline, self.memory_pipeline = Compose(pipeline), Compose(memory_pipeline)
        cut_boxes([self.pipeline, self.memory_pipeline], map(self.crop, range(len(self))))
        self.metainfo: dict[str, Any] = {}

    def crop(self, index: int) -> Crop:
        sources = len(self.source)
        return self.source.crop(index) if index < sources else self.target.crop(index - sources)

    @property
    def pictures(self) -> list[str]:
        """The files that are trained on. A frame is listed once, however many boxes it has."""
        return list(dict.fromkeys(self.paths.tolist()))

    def data_infos(self) -> Iterator[dict[str, Any]]:
        """Yield what training knows of each crop, which a resumed run must find unchanged."""
        crops = map(self.crop, range(len(self)))
        cameras = chain(self.source.cameras, self.target.cameras)
        pairs = np.stack([self.target.tracklets, self.target.offered], 1).tolist()
        links: list[list[int]] = [[]] * len(self.source)
        links += [pair if max(pair) >= 0 else [] for pair in pairs]
        for crop, camera, row, link in zip(crops, cameras, self.memory_rows, links, strict=True):
            label = [row, *link] if link else row
            yield dict(
                img_path=crop.path, camera=camera, gt_label=label, instances=[dict(bbox=crop.box)]
            )

    def class_counts(self) -> dict[str, tuple[int, int]]:
        """Return each identity's images and crops. The target's identities are not trained on."""
        source = {f"source: {name}": counts for name, counts in self.source.counts.items()}
        return source | self.target.counts

    def fingerprint(self) -> bytes:
        """Identify which image feeds which memory row, wherever the data is mounted."""
        digest = hashlib.sha256(self.memory_rows.tobytes())
        for domain in (self.source, self.target):
            paths = domain.paths.tolist()
            start = len(os.path.commonpath(paths)) if paths else 0
            digest.update(os.fsencode("\n".join(path[start:] for path in paths)))
            if domain.boxes.any():
                digest.update(domain.boxes.tobytes())
        return digest.digest()

    def __len__(self) -> int:
        return len(self.paths)

    def preview(self, index: int) -> dict[str, Any]:
        """Return an image as training augments it, with the only label that training knows."""
        item = self[Draw(index, peers=[index])]
        name = f"source identity {self.memory_rows[index]}" if index < len(self.source) else None
        item["data_samples"].set_metainfo(dict(identity=name))
        return item

    def __getitem__(self, index: int) -> dict[str, Any]:
        crop = self.crop(index)
        sample = dict(
            img_path=crop.path,
            box=crop.box,
            gt_label=-1,
            memory_row=int(self.memory_rows[index]),
            is_source=index < len(self.source),
        )
        if not isinstance(index, Draw):
            return self.memory_pipeline(sample)
        return self.pipeline({**sample, "peer_rows": self.memory_rows[index.peers].tolist()})
