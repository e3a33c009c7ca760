"""MR-MAE as an mmpretrain algorithm."""

from collections.abc import Mapping
from typing import Any

from mmpretrain.models import BaseSelfSupervisor
from mmpretrain.registry import MODELS
from mmpretrain.structures import DataSample
from torch import Tensor

from mmext_mrmae.core.classifier import DEFAULT_PREPROCESSOR, MeanNormNeck
from mmext_mrmae.core.dense import DenseConvViT
from mmext_mrmae.core.pretext import PretextTask


@MODELS.register_module()
class MRMAE(BaseSelfSupervisor):
    """Pre-trains a ``ConvMAE`` backbone. Without teachers the algorithm is ConvMAE.

    Args:
        teachers: Teacher configs by a name of your choice. A None entry is left out, so that
            a child config can drop an inherited teacher.
        **task: The switches of ``PretextTask``.
    """

    options_of = PretextTask

    def __init__(
        self,
        backbone: dict[str, Any],
        teachers: Mapping[str, dict[str, Any] | None] | None = None,
        data_preprocessor: dict[str, Any] | None = None,
        **task: Any,
    ) -> None:
        data_preprocessor = {**DEFAULT_PREPROCESSOR, **(data_preprocessor or {})}
        if teachers and (not isinstance(teachers, Mapping) or "type" in teachers):
            raise ValueError(
                f"teachers must name each config, as in dict(clip=dict(type=...)); got {teachers}."
            )
        built = [MODELS.build(cfg) for cfg in (teachers or {}).values() if cfg is not None]
        if built and not data_preprocessor["to_rgb"]:
            raise ValueError("Teachers need RGB input: set data_preprocessor.to_rgb=True.")
        super().__init__(backbone, data_preprocessor=data_preprocessor)
        if isinstance(self.backbone, DenseConvViT):
            raise ValueError("Pre-training has no windows or position bias: remove backbone.dense.")
        self.backbone.pos_embed.requires_grad_(False)
        self.task = PretextTask(
            self.backbone.arch,
            built,
            mean=[value / 255 for value in data_preprocessor["mean"]],
            std=[value / 255 for value in data_preprocessor["std"]],
            **task,
        )
        self.pool = MeanNormNeck(self.backbone.arch.widths[-1], affine=False)

    def forward(
        self, inputs: Tensor, data_samples: list[DataSample] | None = None, mode: str = "tensor"
    ) -> Any:
        if mode == "predict":
            return self.predict(inputs, data_samples)
        return super().forward(inputs, data_samples, mode)

    def loss(self, inputs: Tensor, data_samples: list[DataSample] | None) -> dict[str, Tensor]:
        return self.step_losses(**self.step_inputs(inputs, data_samples))

    def step_inputs(self, inputs: Tensor, data_samples: object) -> dict[str, Tensor]:
        """Return the arguments of ``step_losses``, which needs nothing from the host."""
        return dict(images=inputs)

    def step_losses(self, images: Tensor) -> dict[str, Tensor]:
        return self.task(self.backbone, images).losses

    def predict(self, inputs: Tensor, data_samples: list[DataSample] | None) -> list[DataSample]:
        """Give each sample a ``feature``: what a classifier on this backbone would start from."""
        (features,) = self.pool(self.backbone(inputs))
        data_samples = data_samples or [DataSample() for _ in features]
        for sample, feature in zip(data_samples, features, strict=True):
            sample.feature = feature
        return data_samples
