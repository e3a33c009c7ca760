"""Finding the labelled identities on which a run can be scored."""

import re
import zlib
from dataclasses import dataclass, replace
from os.path import realpath
from typing import Any

import numpy as np
import torch
from mmengine.runner import Runner
from torch import Tensor
from torch.utils.data import DataLoader

from mmext.engine.data import build_dataset
from mmext.messages import Unlabelled
from mmext_spcl.core.retrieval import JUNK, evaluate_retrieval, have_matches
from mmext_spcl.datasets.domains import Domain
from mmext_spcl.engine.features import image_batches

_MOST_CROPS = 2000  # so that scoring every epoch stays cheap
_FEWEST_KNOWN = 6  # identities. Fewer folders may well be places, and cannot spare a third
_OCCASION = re.compile(
    r"(19|20)\d\d\W?[01]\d\W?[0-3]\d.*|\d\d?\W\d\d?\W\d+"
    r"|(batch|clip|day|run|scene|seq|sequence|session|site|vid|video|week)[\W_]?\d+.*",
    re.IGNORECASE,
)
_AMONG_TRAINING = "among the training crops, whose labels were not trained on"


@dataclass(frozen=True)
class Validation:
    """Crops with identities whose labels are not trained on.

    Attributes:
        source: Where they are from, in words.
        dataset: What ``rows`` index, or None for the target's training crops.
        may_choose: Whether the score may choose the model, or is only reported.
        all_labels: If its identities were taken from those to train on: the target's labels with
            them. The saved model is whitened by these, and the scored one by the rest.
    """

    source: str
    dataset: Any
    rows: np.ndarray
    identities: np.ndarray
    cameras: np.ndarray
    is_query: np.ndarray
    is_gallery: np.ndarray
    may_choose: bool = True
    all_labels: np.ndarray | None = None

    def __str__(self) -> str:
        return f"{len(self.matched())} identities {self.source}"

    def digest(self) -> str:
        """Identify the crops' labels, wherever the data is mounted."""
        columns = (self.rows, self.identities, self.cameras, self.is_query, self.is_gallery)
        return f"{zlib.crc32(np.stack(columns).tobytes()):08x}"

    def images(self, loader: DataLoader) -> list[Tensor]:
        """Return the rows' raw images in batches. ``loader`` is the training loader."""
        training: Any = loader.dataset
        if self.dataset is None:
            return [*image_batches(training, (len(training.source) + self.rows).tolist(), loader)]
        return [*image_batches(self.dataset, self.rows.tolist(), loader)]

    def score(self, features: Tensor) -> float:
        """Return the mAP, in percent, of the rows' features."""
        columns = (features, torch.tensor(self.identities), torch.tensor(self.cameras))
        parts = (column[role] for column in columns for role in (self.is_query, self.is_gallery))
        return 100 * evaluate_retrieval(*parts)["mAP"]

    def matched(self) -> np.ndarray:
        """Return the identities that have a query with a match, in a fixed random order."""
        roles = (self.is_query, self.is_gallery)
        parts = [column[role] for column in (self.identities, self.cameras) for role in roles]
        found = np.setdiff1d(parts[0][have_matches(*parts)], [JUNK])
        return np.random.default_rng(0).permutation(found)

    def thinned(self) -> "Validation":
        """Keep some of the identities and, if each has very many, some of their crops."""
        if len(self.rows) <= _MOST_CROPS:
            return self
        order = self.matched()
        counts = np.cumsum(np.bincount(self.identities + 1)[order + 1])
        chosen = order[: max(int(np.searchsorted(counts, _MOST_CROPS)), 50)]
        mixed = np.random.default_rng(0).permutation(
            np.flatnonzero(np.isin(self.identities, chosen))
        )
        asked = mixed[self.is_query[mixed]][: _MOST_CROPS // 2]
        others = mixed[self.is_gallery[mixed] & ~np.isin(mixed, asked)]
        kept = np.sort(np.r_[asked, others][:_MOST_CROPS])
        names = ("rows", "identities", "cameras", "is_query", "is_gallery")
        return replace(self, **{name: getattr(self, name)[kept] for name in names})


def find_validation(
    runner: Runner, target: Domain, trains_on_all: bool, test_may_choose: bool
) -> Validation | None:
    """Take a val split, or labelled training crops, which ``target`` then withholds, or the test's.

    Args:
        trains_on_all: Whether the run trains on every label of the target, whatever it withholds.
        test_may_choose: Treat a test split as a val split.
    """
    found = _from_split(runner, target, test_may_choose)
    are_usable = not (trains_on_all or _are_occasions(target))
    if not (found and found.may_choose):
        found = (_from_training(target) if are_usable else None) or found
    if found is None or (found.dataset is None and not are_usable):
        return None
    return found.thinned()


def _are_occasions(target: Domain) -> bool:
    """Folders of days or videos are read as identities, but a good model cannot tell them apart."""
    occasions = sum(bool(_OCCASION.fullmatch(name)) for name in target.counts)
    return not target.is_table and 2 * occasions > len(target.counts)


def _from_split(runner: Runner, target: Domain, test_may_choose: bool) -> Validation | None:
    loader = runner.cfg.get("val_dataloader") or runner.cfg.get("test_dataloader")
    if not loader:
        return None
    try:
        settings = {**loader, "dataset": {**loader["dataset"], "split": "val"}}
        dataset = build_dataset(runner.rendered(settings))
    except Unlabelled:
        return None
    except (OSError, ValueError) as error:
        runner.logger.warning(f"The test data cannot score this run: {error}")
        return None
    rows = [dataset.get_data_info(index) for index in range(len(dataset))]
    if all(row.get("known", 0) < 0 for row in rows):  # telling tracks apart is no re-identification
        return None
    split = getattr(dataset, "scored_split", "test")
    source = f"of the {split} split" if split else f"in {dataset.root}"
    keys = ("gt_label", "camera", "is_query", "is_gallery")
    labels, cameras, is_query, is_gallery = (np.array([row[key] for row in rows]) for key in keys)
    found = Validation(source, dataset, np.arange(len(rows)), labels, cameras, is_query, is_gallery)
    found = replace(found, may_choose=split != "test" or test_may_choose)

    trained = {(realpath(crop.path), crop.box): i for i, crop in enumerate(target.crops())}
    places = np.array([trained.get((realpath(r["img_path"]), r.get("box")), -1) for r in rows])
    if (places >= 0).all():
        found = replace(found, source=_AMONG_TRAINING, dataset=None, rows=places)
        if len(found.matched()) < _FEWEST_KNOWN:
            return None
    target.withhold(target.known[places[places >= 0]])
    return found


def _from_training(target: Domain) -> Validation | None:
    """Of labels that would be trained on, hold out a third. The others are then distractors."""
    if not len(rows := np.flatnonzero(target.known >= 0)):
        return None
    identities, cameras = target.known[rows], target.views(rows)
    everyone = np.ones(len(rows), bool)
    found = Validation(_AMONG_TRAINING, None, rows, identities, cameras, everyone, everyone)
    matched = found.matched()
    if len(matched) < _FEWEST_KNOWN:
        return None
    if (target.taught < 0).all():
        return found
    found = replace(found, all_labels=target.taught)
    target.withhold(held := matched[: min(len(matched) // 3, 100)])
    return replace(found, is_query=np.isin(identities, held))
