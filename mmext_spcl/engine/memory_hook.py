"""The self-paced loop: fill the memory, then regroup its target rows before each epoch."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.registry import HOOKS
from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import EpochBasedTrainLoop, Runner
from torch.nn import functional as F

from mmext.engine.amp import precision_of
from mmext.engine.wrapping import bare_model
from mmext_spcl.core.adaptive import AUTO
from mmext_spcl.core.clustering import Clustering
from mmext_spcl.core.drawing import plot_clustering
from mmext_spcl.core.memory import LEFT_OUT, ClusterMemory, HybridMemory
from mmext_spcl.core.statistics import cluster_statistics
from mmext_spcl.datasets import SpCLDataset
from mmext_spcl.engine.embedding import whiten_untrained
from mmext_spcl.engine.features import embed_memory_rows
from mmext_spcl.engine.grouping import GIANT_SHARE, Grouping
from mmext_spcl.models import SpCL

_HISTORY = "spcl/clustering"
_CENTRES = "memory_centres"


@HOOKS.register_module()
class HybridMemoryHook(Hook):
    """Keeps the memory's groups and the sampler in step. All its state is in the checkpoint.

    Args:
        outliers: Train on unclustered images too, each as its own class. With fewer than two
            clusters they are always trained on.
        oracle: Use the target's true identities instead of clustering.
        refresh: Embed all images again before each epoch, not only before the first.
        constraints: Obey the target's tracklets, and the labels of a partly labelled table.
        whiten: Cluster whitened features.
        **clustering: See ``Clustering``. Unless ``k1`` is a number, it is halved while it joins a
            few images into one cluster. ``k1="auto"`` is ``fitted_clustering``'s. ``eps="auto"``
            is 0.5, or up to 0.6 while over a third of the images would be outliers.
    """

    options_of = Clustering

    def __init__(
        self,
        outliers: bool = True,
        oracle: bool = False,
        refresh: bool = False,
        constraints: bool = False,
        whiten: bool = False,
        **clustering: Any,
    ) -> None:
        self.outliers = outliers
        self.oracle = oracle
        self.refresh = refresh
        self.constraints = constraints
        self.grouping = Grouping(whiten, **clustering)
        self._embedded: dict[int, torch.Tensor] = {}  # by the step, for the latest only
        self._centres: torch.Tensor | None = None

    @staticmethod
    def caution(settings: dict[str, Any], dataset: Any) -> str:
        """For ``mmext check``. The default ``k1`` adapts, but a chosen one does not."""
        k1, crops = settings.get("k1", 0), len(getattr(dataset, "target", ()))
        return (
            f"With {k1} neighbours each, {crops} crops may fall into one cluster, which stops "
            "training. Lower default_hooks.memory.k1; 'mmext radii' shows the clusters."
        ) * (k1 != AUTO and 0 < crops < 2 * k1)

    def start_untrained(self, runner: Runner) -> None:
        """For a test without a checkpoint. The runner has given the backbone its weights."""
        whiten_untrained(runner)

    def embedded(self, runner: Runner, anew: bool = False) -> torch.Tensor:
        """Return the memory's rows as the network embeds them now. All ranks must call it.

        Args:
            anew: The weights are others for the moment, so neither reuse nor keep the result.
        """
        if not anew and runner.iter in self._embedded:
            return self._embedded[runner.iter]
        rows = F.normalize(self._sums(runner))
        self._embedded = {} if anew else {runner.iter: rows}
        return rows

    def _sums(self, runner: Runner) -> torch.Tensor:
        loader, precision = runner.train_dataloader, precision_of(runner.optim_wrapper)
        return embed_memory_rows(bare_model(runner), loader.dataset, loader, precision)

    def before_run(self, runner: Runner) -> None:
        # Testing builds no training loop, and must not build one here.
        loop = runner._train_loop
        if not isinstance(loop, EpochBasedTrainLoop | dict | None):
            raise ValueError(
                f"SpCL clusters before each epoch, so it cannot train in a {type(loop).__name__} "
                "(train_cfg.by_epoch=False). Keep train_cfg.max_epochs, and set the length of an "
                "epoch with train_dataloader.sampler.iterations."
            )

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        """Within an epoch, running centres no longer follow from the memory's rows."""
        memory = bare_model(runner).memory
        if getattr(runner, "epoch_steps", 0) and isinstance(memory, ClusterMemory):
            checkpoint[_CENTRES] = memory.running_centres()

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        self._centres = checkpoint.get(_CENTRES)

    def before_train(self, runner: Runner) -> None:
        model, dataset = bare_model(runner), runner.train_dataloader.dataset
        self._check_setup(runner, model, dataset)
        if runner.iter == 0:
            if not any(getattr(hook, "keeps_blend", False) for hook in runner.hooks):
                model.expect(())  # one that came with load_from would go stale
            model.memory.fill(self._sums(runner), dataset.fingerprint())
            self._embedded = {0: model.memory.features}
        elif bytes(model.memory.fingerprint.tolist()) != dataset.fingerprint():
            raise ValueError(
                "Cannot resume: the training images are not those of the checkpoint, so its "
                "memory rows no longer match them. Restore the data, or start a new run from "
                "these weights with load_from."
            )

    def before_train_epoch(self, runner: Runner) -> None:
        model, loader = bare_model(runner), runner.train_dataloader
        memory, dataset = model.memory, loader.dataset
        if getattr(runner, "epoch_steps", 0):  # resumed within the epoch, which has its groups
            if self._centres is not None:
                memory.restore_centres(self._centres)
        else:
            self._regroup(runner, model, dataset)
        self._embedded = {}
        groups = memory.groups[dataset.source_classes :].cpu().numpy()
        loader.batch_sampler.sampler.target_groups = np.where(
            groups == LEFT_OUT, LEFT_OUT, groups - dataset.source_classes
        )

    def _regroup(self, runner: Runner, model: SpCL, dataset: SpCLDataset) -> None:
        memory = model.memory
        if self.refresh and runner.epoch:
            memory.overwrite(features=self.embedded(runner))
        if not len(dataset.target):
            memory.regroup(memory.groups)
            return
        first = dataset.source_classes
        labels = dataset.target.identities if self.oracle else self._cluster(runner, memory)
        statistics = cluster_statistics(labels, dataset.target.identities)
        _record(runner, statistics)
        self._check_clusters(runner, statistics, len(labels))
        outliers = self.outliers or statistics["clusters"] < 2  # or nothing would be told apart
        used = np.bincount(labels)[labels] > (0 if outliers else 1)
        groups = np.r_[:first, np.where(used, first + labels, LEFT_OUT)]
        memory.regroup(torch.from_numpy(groups))

    def _cluster(self, runner: Runner, memory: HybridMemory) -> np.ndarray:
        dataset = runner.train_dataloader.dataset
        features, target = memory.features[dataset.source_classes :], dataset.target
        known = target.constraints() if self.constraints else None
        if known and not runner.epoch:
            tracklets, identities = (len({*x} - {-1}) for x in (target.tracklets, target.taught))
            runner.logger.info(
                f"Training on {tracklets} tracklets and {identities} known identities."
            )
        if self.constraints and target.shared and not runner.epoch:
            runner.logger.warning(
                f"{target.shared} labelled identities are in the val or test split too, so their "
                "labels are not trained on. Give those splits identities of their own."
            )
        first_alpha = memory.alpha.item() if len(memory.alpha) else None
        labels, alpha = self.grouping(runner, features, target.cameras, known, first_alpha)
        memory.overwrite(alpha=memory.alpha.new_tensor([] if alpha is None else [alpha]))
        return labels

    def _check_setup(self, runner: Runner, model: SpCL, dataset: SpCLDataset) -> None:
        batches = runner.train_dataloader.batch_sampler
        if batches.share % model.bn_group_size:
            raise ValueError(
                f"Each process gets {batches.share} of the {batches.total} images per domain, "
                f"which is no multiple of model.bn_group_size={model.bn_group_size}. Use fewer "
                "processes or another train_dataloader.batch_size."
            )
        if model.domain_bn and not (len(dataset.source) and len(dataset.target)):
            raise ValueError("model.domain_bn=True needs both a source and a target.")
        if self.oracle and dataset.target.identities is None:
            raise ValueError("oracle=True needs the true identity of every target image.")
        size = tuple(dataset[0]["inputs"].shape[-2:])
        runner.logger.info(f"Crops are resized to the height and width {size}; size sets them.")
        runner.logger.info(
            f"Total batch: {batches.total} images per domain, in BN groups of "
            f"{model.bn_group_size}. Memory: {dataset.source_classes} source classes and "
            f"{len(dataset.target)} target images."
        )

    def _check_clusters(self, runner: Runner, statistics: dict[str, float], count: int) -> None:
        setting = "default_hooks.memory"
        if statistics["largest_cluster"] >= GIANT_SHARE * count:
            raise ValueError(
                f"One cluster holds {statistics['largest_cluster']} of the {count} target "
                f"images, which leaves nothing to tell apart. Lower {setting}.eps or, for few "
                f"images, {setting}.k1; or remove repeated frames. 'mmext radii' compares "
                "values of eps."
            )
        if statistics["clusters"] < 2:
            runner.logger.warning(
                f"Fewer than two clusters were found. Change {setting}.eps or lower "
                f"{setting}.min_samples if this lasts. For now each outlier is its own class."
            )


def _record(runner: Runner, statistics: dict[str, float]) -> None:
    history = [*(runner.message_hub.get_info(_HISTORY) or [])[: runner.epoch], statistics]
    runner.message_hub.update_info(_HISTORY, history)
    shown = "  ".join(f"{name}: {round(value, 3)}" for name, value in statistics.items())
    runner.logger.info(f"Pseudo-labels for epoch {runner.epoch + 1}  {shown}")
    if is_main_process():
        scalars = {f"pseudo_labels/{name}": value for name, value in statistics.items()}
        runner.visualizer.add_scalars(scalars, step=runner.epoch + 1)
        plot_clustering(history).savefig(Path(runner.work_dir, "clustering.png"))
