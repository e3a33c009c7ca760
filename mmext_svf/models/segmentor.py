"""The episodic segmentor, and the PSPNet of BAM's first stage."""

from collections.abc import Sequence
from contextlib import ExitStack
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
from torch.nn import functional as F

from mmext.data.masks import IGNORE
from mmext.io.checkpoints import is_finished, read_checkpoint
from mmext.io.weights import load_weights, under_prefix, weights_of
from mmext_svf.core.checkpoint import from_authors
from mmext_svf.core.heads import BAM, Prediction, Supports, base_probability
from mmext_svf.core.matching import resize, shrink_masks
from mmext_svf.core.svf import freeze


@MODELS.register_module()
class BasePSPNet(EncoderDecoder):
    """An ordinary mmseg segmentor that also loads the authors' PSPNet files."""

    def adapt_checkpoint(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        return from_authors(state)


@MODELS.register_module()
class FewShotSegmentor(BaseSegmentor):
    """Segments, in each query, the class that its supports' masks show.

    ``inputs`` holds ``query`` (B, 3, H, W), ``supports`` (B, K, 3, H, W) and ``support_masks``
    (B, K, H, W), in which 1 is foreground.

    Args:
        backbone: An ``SVFBackbone`` with three outputs: f2 and f3 are merged, f4 gives the prior.
        base_learner: BAM's frozen PSP head. If the backbone is tuned, it gets an untouched copy.
        base_checkpoint: A PSPNet trained on the base classes. The backbone starts from it.
        masked_stage: The backbone's last stage, whose input is masked for supports. None masks
            only its output.

    Attributes:
        base_meta: What ``base_checkpoint`` records about its training data.
    """

    def __init__(
        self,
        backbone: dict[str, Any],
        decode_head: dict[str, Any],
        data_preprocessor: dict[str, Any],
        base_learner: dict[str, Any] | None = None,
        base_checkpoint: str | None = None,
        masked_stage: str | None = "layer4",
    ) -> None:
        super().__init__(data_preprocessor)
        self.backbone = MODELS.build(backbone)
        self.decode_head = MODELS.build(decode_head)
        if isinstance(self.decode_head, BAM) != (base_learner is not None):
            raise ValueError("BAMHead needs a base_learner, and no other head uses one.")
        if masked_stage and masked_stage not in dict(self.backbone.named_modules()):
            raise ValueError(f"The backbone has no '{masked_stage}': set masked_stage, or to None.")
        self.base_learner = self.base_backbone = None
        if base_learner is not None:
            self.base_learner = MODELS.build(base_learner)
            freeze(self.base_learner)
            if any(parameter.requires_grad for parameter in self.backbone.parameters()):
                self.base_backbone = MODELS.build({**backbone, "tuning": dict(train="nothing")})
        self.base_checkpoint = base_checkpoint
        self.base_meta: dict[str, Any] = {}
        self.masked_stage = masked_stage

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
        for part, prefix in (
            (self.backbone, "backbone."),
            (self.base_backbone, "backbone."),
            (self.base_learner, "decode_head."),
        ):
            if part is not None:
                load_weights(part, under_prefix(state, prefix), path)
                part.is_init = True
        self.base_meta = checkpoint.get("meta", {}).get("dataset_meta", {})
        print_log(f"Loaded the base-class PSPNet from {path}", "current")

    def adapt_checkpoint(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Accept the authors' files, and a BAM whose frozen backbone served both learners."""
        state = from_authors(state)
        shared = under_prefix(state, "base_learner.") and not under_prefix(state, "base_backbone.")
        if shared and self.base_backbone is not None:
            state |= {f"base_backbone.{k}": v for k, v in under_prefix(state, "backbone.").items()}
        return state

    def train(self, mode: bool = True) -> "FewShotSegmentor":
        super().train(mode)
        for part in (self.base_learner, self.base_backbone):
            if part is not None:
                part.eval()
        return self

    def extract_feat(self, inputs: Tensor) -> Sequence[Tensor]:
        return self.backbone(inputs)

    def encode_supports(self, images: Tensor, masks: Tensor) -> Supports:
        """Summarise (B, K, 3, H, W) normalised pictures with their (B, K, H, W) masks."""
        masks = (masks == 1).to(images.dtype)

        def mask_input(_: object, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
            soft = shrink_masks(masks.flatten(0, 1)[:, None], args[0].shape[2:])
            return args[0] * soft.to(args[0].dtype), *args[1:]

        with ExitStack() as hooks:
            if self.masked_stage:
                stage = self.backbone.get_submodule(self.masked_stage)
                hooks.enter_context(stage.register_forward_pre_hook(mask_input))
            features = self.extract_feat(images.flatten(0, 1))
        return self.decode_head.encode(features, masks)

    def encode_query(self, query: Tensor) -> tuple[Sequence[Tensor], Tensor | None]:
        """Return the features and, for BAM, the base learner's logits."""
        features = self.extract_feat(query)
        if self.base_learner is None:
            return features, None
        with torch.no_grad():
            plain = features if self.base_backbone is None else self.base_backbone(query)
            return features, self.base_learner(plain)

    def segment(
        self,
        features: Sequence[Tensor],
        base: Tensor | None,
        supports: Supports,
        own_labels: Tensor | None = None,
    ) -> Prediction:
        """``own_labels`` (B,) are the episodes' classes among the base learner's, or 0."""
        if base is None:
            return self.decode_head(features, supports)
        return self.decode_head(features, supports, base_probability(base, own_labels))

    def encode_decode(
        self, inputs: dict[str, Tensor], own_labels: Tensor | None = None
    ) -> Prediction:
        supports = self.encode_supports(inputs["supports"], inputs["support_masks"])
        return self.segment(*self.encode_query(inputs["query"]), supports, own_labels)

    def _forward(self, inputs: dict[str, Tensor], data_samples: Any = None) -> Tensor:
        return resize(self.encode_decode(inputs).logits, inputs["query"].shape[2:])

    def loss(
        self, inputs: dict[str, Tensor], data_samples: list[SegDataSample]
    ) -> dict[str, Tensor]:
        """Cross-entropy, as a mean over the labelled pixels of all processes."""
        truth = torch.cat([sample.gt_sem_seg.data for sample in data_samples]).long()
        own_labels = torch.tensor([sample.base_label for sample in data_samples])
        prediction = self.encode_decode(inputs, own_labels.to(truth.device, non_blocking=True))
        pixels = (truth != IGNORE).sum().float()
        all_reduce(pixels, "mean")

        def cross_entropy(logits: Tensor) -> Tensor:
            logits = resize(logits.float(), truth.shape[1:])
            total = F.cross_entropy(logits, truth, ignore_index=IGNORE, reduction="sum")
            return total / pixels.clamp_min(1)

        losses = dict(loss_ce=cross_entropy(prediction.logits))
        if prediction.auxiliary:
            losses["loss_aux"] = torch.stack([*map(cross_entropy, prediction.auxiliary)]).mean()
        return losses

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
            height, width = sample.ori_shape
            if sample.get("authors_protocol"):
                planes = resize(planes, [max(height, width)] * 2)[..., :height, :width]
            else:
                rows, columns = sample.get("content_shape", canvas)
                planes = F.interpolate(
                    planes[..., :rows, :columns], (height, width), mode="bilinear"
                )
            logits, prior = planes[0].split([2, 1])
            sample.seg_logits = PixelData(data=logits)
            sample.pred_sem_seg = PixelData(data=(logits[1:] > logits[:1]).long())
            sample.prior = PixelData(data=prior)
        return samples
