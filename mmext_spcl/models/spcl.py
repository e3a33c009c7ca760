"""SpCL as an mmdet re-ID model."""

from collections.abc import Callable
from typing import Any

import torch
from mmdet.models import BaseReID
from mmdet.registry import MODELS
from mmdet.structures import ReIDDataSample
from mmengine.dist import all_gather
from torch import Tensor, nn

from mmext.engine.registries import sized
from mmext.io.weights import WeightMismatchError
from mmext.messages import name_some
from mmext_spcl.core.checkpoint import fit_to, from_authors
from mmext_spcl.core.embedder import Blend, Blending
from mmext_spcl.core.norms import copy_to_source, group_batch_norms, is_source


@MODELS.register_module()
class SpCL(BaseReID, Blending):
    """An embedding network trained against a hybrid memory. It needs ``HybridMemoryHook``.

    With several processes, each applies the whole batch's updates to its copy of the memory.

    Args:
        bn_group_size: Images that BN normalises together, whatever the number of devices.
        domain_bn: Give the source domain its own BN layers.
        test_domain: Whose BN layers embed at test time: ``target`` or ``source``.
        init_cfg: Refused, with what to write instead.
    """

    data_preprocessor: nn.Module
    extract_feat: Callable[..., Tensor]

    def __init__(
        self,
        backbone: dict[str, Any],
        neck: dict[str, Any],
        memory: dict[str, Any],
        loss: dict[str, Any],
        data_preprocessor: dict[str, Any],
        bn_group_size: int = 16,
        domain_bn: bool = False,
        test_domain: str = "target",
        init_cfg: Any = None,
    ) -> None:
        if init_cfg:
            raise ValueError(
                "As a tracker's reid, use dict(type='TrackerReID', init_cfg=...), which needs no "
                "other setting. To train on from a checkpoint, set load_from."
            )
        is_source(test_domain)  # a slip must not wait for the first test
        network = MODELS.build(backbone)
        super().__init__(
            network,
            MODELS.build(sized(neck, MODELS, network)),
            data_preprocessor=MODELS.build(data_preprocessor),
        )
        self.memory = MODELS.build(memory)
        self.loss_module = MODELS.build(loss)
        self.blend = Blend()
        self.bn_group_size = bn_group_size
        self.domain_bn = domain_bn
        self.test_domain = test_domain
        # As in the authors' code, whose domain-specific BN makes this bias trainable again.
        self.neck.feat_bn.bias.requires_grad_(domain_bn)
        group_batch_norms(self, bn_group_size, domain_bn)

    def init_weights(self) -> None:
        """Stop if the backbone's ``Pretrained`` file lacks tensors, where mmengine only warns."""

        def refuse_gaps(_: object, keys: Any) -> None:
            if missing := [key for key in keys.missing_keys if "num_batches_tracked" not in key]:
                raise WeightMismatchError(
                    f"The backbone's pre-trained weights lack {name_some(missing)}. Check the "
                    f"prefix in its init_cfg; the file has {name_some(keys.unexpected_keys, 3)}."
                )

        with self.backbone.register_load_state_dict_post_hook(refuse_gaps):
            super().init_weights()
        copy_to_source(self)

    def adapt_checkpoint(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Accept the authors' files, and files with the other kind of BN or without a memory."""
        self.expect(state)
        return fit_to({from_authors(key): value for key, value in state.items()}, self.state_dict())

    def loss(self, inputs: Tensor, data_samples: list[ReIDDataSample]) -> dict[str, Tensor]:
        return self.step_losses(**self.step_inputs(inputs, data_samples))

    def step_inputs(self, inputs: Tensor, data_samples: list[ReIDDataSample]) -> dict[str, Any]:
        """Do the host's part of a step: turn the samples into the arguments of ``step_losses``."""
        if not len(self.memory.features):
            raise RuntimeError("The memory is empty: add HybridMemoryHook to the config's hooks.")
        # The other processes' rows come from the sampler, which saves exchanging them.
        rows = torch.tensor([[sample.memory_row, *sample.peer_rows] for sample in data_samples])
        rows = rows.T.contiguous().to(inputs.device, non_blocking=True)
        sources = sum(bool(sample.is_source) for sample in data_samples)
        return dict(images=inputs, rows=rows[0], all_rows=rows[1:].flatten(), sources=sources)

    def step_losses(
        self, images: Tensor, rows: Tensor, all_rows: Tensor, sources: int
    ) -> dict[str, Tensor]:
        """Score a batch, its ``sources`` source images first, and then update the memory with it.

        ``rows`` are the images' memory rows, and ``all_rows`` those of each process in turn.
        """
        features = self.extract_feat(images)
        losses = self.loss_module(features, rows, self.memory)
        self.memory.update(torch.cat(all_gather(features.detach())), all_rows)
        parts = dict(loss_source=losses[:sources], loss_target=losses[sources:])
        return {name: part.mean() for name, part in parts.items() if len(part)}

    def predict(
        self, inputs: Tensor, data_samples: list[ReIDDataSample] | None = None
    ) -> list[ReIDDataSample]:
        """Give each sample its unit embedding as ``pred_feature``."""
        features = self.embed(inputs)
        data_samples = data_samples or [ReIDDataSample() for _ in features]
        for sample, feature in zip(data_samples, features, strict=True):
            sample.pred_feature = feature
        return data_samples
