"""The episodic segmentor, and the PSPNet of BAM's first stage."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import all_reduce
from mmengine.logging import print_log
from mmengine.structures import PixelData
from mmseg.models import BaseSegmentor, EncoderDecoder
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample
from torch import Tensor

from mmext.data.masks import IGNORE
from mmext.engine.registries import sized
from mmext.io.checkpoints import dataset_meta_of, is_finished, read_checkpoint
from mmext.io.weights import load_weights, under_prefix, weights_of
from mmext_svf.core.canvas import off_canvas
from mmext_svf.core.checkpoint import from_authors
from mmext_svf.core.heads import Prediction
from mmext_svf.core.matching import resize
from mmext_svf.core.segmentor import Segmentor, episode_losses
from mmext_svf.core.svf import freeze


@MODELS.register_module()
class BasePSPNet(EncoderDecoder):
    """An ordinary mmseg segmentor that also loads the authors' PSPNet files."""

    def adapt_checkpoint(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        return from_authors(state)

    def _init_decode_head(self, decode_head: dict[str, Any]) -> None:
        super()._init_decode_head(
            decode_head if self.with_neck else sized(decode_head, MODELS, self.backbone)
        )


@MODELS.register_module()
class FewShotSegmentor(Segmentor, BaseSegmentor):
    """``Segmentor`` from configs; see it for the other arguments.

    ``inputs`` holds ``query`` (B, 3, H, W), ``supports`` (B, K, 3, H, W) and ``support_masks``
    (B, K, H, W), in which 1 is foreground.

    Args:
        base_checkpoint: A PSPNet trained on the base classes. The backbone starts from it.

    Attributes:
        base_meta: What ``base_checkpoint`` records about its training data.
    """

    forward = BaseSegmentor.forward

    def __init__(
        self,
        backbone: dict[str, Any],
        decode_head: dict[str, Any],
        data_preprocessor: dict[str, Any],
        base_learner: dict[str, Any] | None = None,
        base_checkpoint: str | None = None,
        masked_stage: str | None = "layer4",
    ) -> None:
        network = MODELS.build(backbone)
        head = MODELS.build(sized(decode_head, MODELS, network, every=True))
        learner = untouched = None
        if base_learner is not None:
            freeze(learner := MODELS.build(sized(base_learner, MODELS, network)))
            if any(parameter.requires_grad for parameter in network.parameters()):
                untouched = MODELS.build({**backbone, "tuning": dict(train="nothing")})
        super().__init__(
            network, head, learner, untouched, masked_stage, data_preprocessor=data_preprocessor
        )
        self.base_checkpoint = base_checkpoint
        self.base_meta: dict[str, Any] = {}

    def init_weights(self) -> None:
        if self.base_checkpoint:
            self._start_from_base(self.base_checkpoint)
        elif self.base_learner is not None:
            raise ValueError("BAM needs base_checkpoint: train this fold's pspnet config first.")
        super().init_weights()

    def _start_from_base(self, path: str) -> None:
        try:
            checkpoint = read_checkpoint(path)
        except FileNotFoundError as error:
            raise FileNotFoundError(
                f"{error} Train this fold's pspnet config first, or set base_checkpoint."
            ) from None
        if Path(path).expanduser().is_dir() and not is_finished(checkpoint):
            raise ValueError(
                f"The first stage in {path} has not finished. Resume it, or set base_checkpoint "
                "to one of its files."
            )
        state = from_authors(weights_of(checkpoint, path))
        part: Any
        for part, prefix in (
            (self.backbone, "backbone."),
            (self.base_backbone, "backbone."),
            (self.base_learner, "decode_head."),
        ):
            if part is not None:
                load_weights(part, under_prefix(state, prefix), path)
                part.is_init = True
        self.base_meta = dataset_meta_of(checkpoint)
        print_log(f"Loaded the base-class PSPNet from {path}", "current")

    def adapt_checkpoint(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Accept the authors' files, and a BAM whose frozen backbone served both learners."""
        state = from_authors(state)
        shared = under_prefix(state, "base_learner.") and not under_prefix(state, "base_backbone.")
        if shared and self.base_backbone is not None:
            state |= {f"base_backbone.{k}": v for k, v in under_prefix(state, "backbone.").items()}
        return state

    def extract_feat(self, inputs: Tensor) -> Sequence[Tensor]:
        return self.backbone(inputs)

    def encode_decode(
        self, inputs: dict[str, Tensor], own_labels: Tensor | None = None
    ) -> Prediction:
        query, supports, masks = inputs["query"], inputs["supports"], inputs["support_masks"]
        return Segmentor.forward(self, query, supports, masks, own_labels)

    def _forward(self, inputs: dict[str, Tensor], data_samples: Any = None) -> Tensor:
        return resize(self.encode_decode(inputs).logits, inputs["query"].shape[2:])

    def loss(
        self, inputs: dict[str, Tensor], data_samples: list[SegDataSample]
    ) -> dict[str, Tensor]:
        return self.step_losses(**self.step_inputs(inputs, data_samples))

    def step_inputs(
        self, inputs: dict[str, Tensor], data_samples: list[SegDataSample]
    ) -> dict[str, Tensor]:
        """Do the host's part of a step: turn the samples into the arguments of ``step_losses``."""
        truth = torch.cat([sample.gt_sem_seg.data for sample in data_samples])
        own_labels = torch.tensor([sample.base_label for sample in data_samples])
        episodes = {key: inputs[key] for key in ("query", "supports", "support_masks")}
        return dict(
            episodes, truth=truth, own_labels=own_labels.to(truth.device, non_blocking=True)
        )

    def step_losses(
        self, truth: Tensor, own_labels: Tensor, **episodes: Tensor
    ) -> dict[str, Tensor]:
        """A mean over the labelled pixels of all processes."""
        prediction = self.encode_decode(episodes, own_labels)
        pixels = (truth != IGNORE).sum().float()
        all_reduce(pixels, "mean")
        return episode_losses(prediction, truth.long(), pixels)

    def predict(
        self, inputs: dict[str, Tensor], data_samples: list[SegDataSample]
    ) -> list[SegDataSample]:
        """Give each sample ``seg_logits``, ``pred_sem_seg`` and ``prior`` at its original size."""
        return self.to_samples(self.encode_decode(inputs), inputs["query"].shape[2:], data_samples)

    def to_samples(
        self, prediction: Prediction, canvas: Sequence[int], samples: list[SegDataSample]
    ) -> list[SegDataSample]:
        maps = resize(torch.cat([prediction.logits.float(), prediction.prior.float()], 1), canvas)
        for sample, planes in zip(samples, maps.split(1), strict=True):
            content, as_authors = (
                sample.get("content_shape", canvas),
                sample.get("authors_protocol"),
            )
            planes = off_canvas(planes, sample.ori_shape, content, as_authors)
            logits, prior = planes[0].split([2, 1])
            sample.seg_logits = PixelData(data=logits)
            sample.pred_sem_seg = PixelData(data=(logits[1:] > logits[:1]).long())
            sample.prior = PixelData(data=prior)
        return samples
