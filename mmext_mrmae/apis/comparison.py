"""Which model gives the best features for a user's labelled images."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mmext.data.class_folders import ClassFolders, Listing
from mmext.io.checkpoints import StrPath
from mmext_mrmae.core.probes import accuracy, knn_predict, linear_predict


class Score(NamedTuple):
    """One model's row.

    Attributes:
        knn: Top-1 accuracy in percent of a vote of the 20 nearest training images.
        linear: That of a linear classifier on the frozen features.
        size: The height and the width of its input.
        parameters: Of its backbone.
        images_per_second: Of the model alone, in batches, without decoding.
    """

    knn: float
    linear: float
    size: tuple[int, int]
    parameters: int
    images_per_second: float


class Comparison(NamedTuple):
    """The models' scores, by name.

    Attributes:
        train: How many images the probes learnt from.
        scored: How many others they were scored on.
        unreadable: A message for each file that was left out.
    """

    scores: dict[str, Score]
    train: int
    scored: int
    unreadable: list[str]


def compare(data_root: StrPath, models: Mapping[str, Any]) -> Comparison:
    """Score each inferencer's frozen features on the validation split of class folders.

    The splits are those that fine-tuning uses, so a classifier is not scored on what it learnt.
    """
    if not models:
        raise ValueError("Give at least one model to compare.")
    folders = ClassFolders(str(data_root))
    train, val = folders.listing("train"), folders.listing("val")
    scores = {}
    for name, model in models.items():
        reader = model.reader([*train.paths, *val.paths], skips=True)
        gallery, labels = _features(model, train, reader)
        queries, truth = _features(model, val, reader)
        images = model.random_images(model.replica.batch_size)
        scores[name] = Score(
            knn=accuracy(knn_predict(queries, gallery, labels), truth),
            linear=accuracy(linear_predict(queries, gallery, labels), truth),
            size=tuple(images.shape[2:]),
            parameters=sum(weight.numel() for weight in model.model.backbone.parameters()),
            images_per_second=len(images) / _seconds(model.replica, images),
        )
    return Comparison(scores, len(labels), len(truth), reader.unreadable())


def _features(model: Any, split: Listing, reader: Any) -> tuple[Tensor, Tensor]:
    features = model(split.paths, reader=reader)
    label_of = dict(zip(split.paths, split.labels or (), strict=True))
    return features, torch.tensor([label_of[path] for path in reader.kept(split.paths)])


@torch.no_grad()
def _seconds(replica: Any, images: Tensor) -> float:
    from torch.utils.benchmark import Timer

    names = dict(mixed=replica.mixed, model=replica.model, images=images)
    timer = Timer("mixed(model, images)", globals=names, num_threads=torch.get_num_threads())
    return timer.blocked_autorange(min_run_time=0.5).median
