"""Embedding some crops of a data set, outside the runner's loops."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import torch
from mmengine.runner import Runner
from torch import Tensor

from mmext.engine.data import build_dataset
from mmext.engine.ranks import on_every_rank
from mmext.engine.wrapping import bare_model
from mmext_spcl.core.whitening import MOST_WHITENED_ON
from mmext_spcl.engine.features import image_batches, preprocessed


@torch.no_grad()
def embed_batches(
    model: Any, embed: Callable[[Tensor], Tensor], batches: Iterable[Tensor]
) -> Tensor:
    """Return what ``embed`` gives for batches of raw images. ``model`` is left in eval mode."""
    model.eval()
    return torch.cat([embed(preprocessed(model, images)) for images in batches])


def whiten_untrained(runner: Runner) -> None:
    """Fit the whitening as a run would at its start or, with no training crops, on the test's."""
    dataset, split = runner.test_dataloader.dataset, "test"
    rows = range(len(dataset))
    if settings := runner.cfg.get("train_dataloader"):
        with suppress(OSError, ValueError):  # a test needs no training data
            dataset = on_every_rank(lambda: build_dataset(runner.rendered(settings)))
            first = len(dataset.source) if len(dataset.target) else 0
            rows, split = range(first, len(dataset)), "training"
    model, rows = bare_model(runner), rows[:: -(-len(rows) // MOST_WHITENED_ON)]
    batches = image_batches(dataset, rows, runner.test_dataloader)
    model.blend.whitening.fit(embed_batches(model, model.plain, batches))
    runner.logger.info(f"Scoring the untrained backbone, whitened on {len(rows)} {split} crops.")
