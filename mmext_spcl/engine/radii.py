"""Choosing eps without training."""

import copy
from collections.abc import Sequence
from tempfile import TemporaryDirectory
from typing import Any

from mmengine import Config
from torch.nn import functional as F

from mmext.data.rendering import RunRendering
from mmext.engine.runner import MMExtRunner
from mmext_spcl.core.statistics import cluster_statistics
from mmext_spcl.engine import HybridMemoryHook
from mmext_spcl.engine.features import embed_memory_rows


def compare_radii(cfg: Config, radii: Sequence[float]) -> dict[float, dict[str, float]]:
    """Return the statistics that a run's first clustering would have at each eps."""
    with TemporaryDirectory() as work_dir:
        quiet = dict(work_dir=work_dir, log_level="ERROR", resume=False, launcher="none")
        own = copy.deepcopy(cfg)
        own.merge_from_dict(quiet)
        runner = MMExtRunner.from_cfg(own)
        hook = next((hook for hook in runner.hooks if isinstance(hook, HybridMemoryHook)), None)
        if hook is None or not runner.cfg.train_dataloader.dataset.get("target"):
            raise ValueError("The config is no SpCL config with a target to cluster.")
        settings = RunRendering.of(runner.cfg).share(runner.cfg.train_dataloader)
        loader = runner.build_dataloader(settings, seed=runner.seed)
        if weights := cfg.get("load_from"):
            runner.load_checkpoint(weights)
        else:
            runner.model.init_weights()
    dataset: Any = loader.dataset
    features = F.normalize(embed_memory_rows(runner.model, dataset, loader))
    known = dataset.target.constraints() if hook.constraints else None
    results = hook.grouping.at_radii(
        features[dataset.source_classes :], dataset.target.cameras, known, radii
    )
    return {
        eps: cluster_statistics(labels, dataset.target.identities)
        for eps, labels in zip(radii, results, strict=True)
    }
