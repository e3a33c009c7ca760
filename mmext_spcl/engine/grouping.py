"""One epoch's pseudo-labels: from the clustering, and from what is known of the crops."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from mmengine.runner import Runner
from torch import Tensor

from mmext.engine.ranks import from_first_rank
from mmext_spcl.core.adaptive import (
    AUTO,
    fitted_clustering,
    has_many_outliers,
    narrowed,
    stated_options,
    widened,
)
from mmext_spcl.core.clustering import Clustering
from mmext_spcl.core.constraints import Constraints
from mmext_spcl.core.whitening import whitened
from mmext_spcl.engine.features import shared

GIANT_SHARE = 0.9
"""A cluster with this share of the images leaves nothing to tell apart."""

_FITTED = "spcl/fitted_clustering"
_WIDE_K1 = 20
_FEWEST_TRACKLETS = 8  # as k1, for them to be sought in other cameras too


class Grouping:
    """See ``HybridMemoryHook`` for the arguments."""

    def __init__(self, whiten: bool, **options: Any) -> None:
        self.whiten, self.options = whiten, options
        self.stated = Clustering(**{k: v for k, v in options.items() if v != AUTO})
        self.stated = replace(self.stated, **stated_options(options))

    def _prepared(
        self, features: Tensor, cameras: np.ndarray, known: Constraints | None
    ) -> tuple[Tensor, np.ndarray]:
        """Return the features and the cameras of what is clustered: crops or whole tracklets."""
        features = whitened(features) if self.whiten else features
        return (known.pooled(features), cameras[known.firsts]) if known else (features, cameras)

    def _fitted(
        self, features: Tensor, cameras: np.ndarray, known: Constraints | None
    ) -> Clustering:
        """Return the settings for the starting features."""
        if self.options.get("k1") != AUTO:
            return self.stated
        rows = known.pooled(whitened(features)) if known else whitened(features)
        most = max(round(Clustering.k1 * (len(rows) / len(features)) ** 2), _FEWEST_TRACKLETS)
        cameras = cameras[known.firsts] if known else cameras
        return fitted_clustering(self.options, rows, cameras, most)

    def at_radii(
        self,
        features: Tensor,
        cameras: np.ndarray,
        known: Constraints | None,
        radii: Sequence[float],
    ) -> list[np.ndarray]:
        """Return the first epoch's groups for each eps, in one process."""
        clustering = self._fitted(features, cameras, known)
        rows, cameras = self._prepared(features, cameras, known)
        results = clustering.labels(clustering.neighbourhoods(rows, cameras), radii)
        return [_obeying(known, result.labels.cpu().numpy(), rows) for result in results]

    def __call__(
        self,
        runner: Runner,
        features: Tensor,
        cameras: np.ndarray,
        known: Constraints | None,
        alpha: float | None,
    ) -> tuple[np.ndarray, float | None]:
        """Return each crop's group, and the independence threshold. All ranks must call it."""
        clustering = self._settings(runner, features, cameras, known)
        rows, cameras = self._prepared(features, cameras, known)
        is_few = "k1" not in self.options and len(rows) < 2 * clustering.k1
        while True:
            neighbourhoods = clustering.neighbourhoods(rows, cameras, shared)
            labels, found = from_first_rank(
                partial(self._labels, clustering, neighbourhoods, alpha)
            )
            if self._needs_narrowing(clustering, labels):
                clustering = narrowed(clustering)
            elif is_few and _is_giant(labels) and (k1 := clustering.k1 // 2):
                clustering = replace(clustering, k1=k1, k2=min(k1, clustering.k2))
            else:
                break
        return from_first_rank(lambda: _obeying(known, labels, rows)), found

    def _needs_narrowing(self, clustering: Clustering, labels: np.ndarray) -> bool:
        if self.options.get("k1") != AUTO or clustering.k1 < 2:
            return False
        is_sparse = self._narrows_first(clustering) and has_many_outliers(torch.tensor(labels))
        return _is_giant(labels) or is_sparse

    def _narrows_first(self, clustering: Clustering) -> bool:
        """Fewer neighbours give purer clusters than a wider eps, which joins identities."""
        is_free = self.options.get("k1") == self.options.get("eps") == AUTO
        return is_free and clustering.k1 >= _WIDE_K1

    def _settings(
        self, runner: Runner, features: Tensor, cameras: np.ndarray, known: Constraints | None
    ) -> Clustering:
        """They are chosen once, since trained features would only confirm their own clusters."""
        if self.options.get("k1") != AUTO:
            return self.stated
        if not runner.epoch or not runner.message_hub.get_info(_FITTED):
            chosen = from_first_rank(lambda: self._fitted(features, cameras, known))
            runner.message_hub.update_info(_FITTED, asdict(chosen))
            runner.logger.info(
                f"For these crops, k1={chosen.k1}, k2={chosen.k2} and "
                f"min_samples={chosen.min_samples}; default_hooks.memory sets them."
            )
        return Clustering(**runner.message_hub.get_info(_FITTED))

    def _labels(
        self, clustering: Clustering, neighbourhoods: Any, alpha: float | None
    ) -> tuple[np.ndarray, float | None]:
        if self.options.get("eps") == AUTO and not self._narrows_first(clustering):
            _, result = widened(clustering, neighbourhoods, alpha)
        else:
            (result,) = clustering.labels(neighbourhoods, [clustering.eps], alpha)
        return result.labels.cpu().numpy(), result.alpha


def _obeying(known: Constraints | None, labels: np.ndarray, rows: Tensor) -> np.ndarray:
    return known.enforce(labels[known.units], rows[known.units]) if known else labels


def _is_giant(labels: np.ndarray) -> bool:
    return bool(np.bincount(labels).max() >= GIANT_SHARE * len(labels))
