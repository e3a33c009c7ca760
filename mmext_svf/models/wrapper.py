"""SVF around any registered backbone."""

import copy
from typing import Any

import torch
from mmengine.logging import print_log
from mmengine.registry import DefaultScope
from mmseg.registry import MODELS
from torch import Tensor, nn

from mmext.io.weights import WeightMismatchError, load_weights
from mmext.messages import name_some
from mmext_svf.core.layers import SUFFIX
from mmext_svf.core.tuning import prepare_tuning


@MODELS.register_module()
class SVFBackbone(nn.Module):
    """Tunes only the singular values of a backbone, or what ``tuning`` says instead.

    It adds no level to the tensors' names, so it loads the plain backbone's checkpoints, which it
    factors, as well as its own. It refuses to run while any of the backbone's weights is random.

    Args:
        backbone: The plain backbone's config, with its own ``init_cfg`` or ``pretrained``.
        tuning: The arguments of ``prepare_tuning``: ``train``, ``stages``, ``names`` and
            ``kernel_sizes``. Default: the singular values of all layers.
        **kwargs: Go to the backbone, as does the ``pretrained`` that mmseg's segmentors pass on.
    """

    inner: nn.Module

    def __init__(
        self, backbone: dict[str, Any], tuning: dict[str, Any] | None = None, **kwargs: Any
    ) -> None:
        super().__init__()
        self.is_init = False
        # It is built again later, when another toolbox's scope may be the default.
        scope = getattr(DefaultScope.get_current_instance(), "scope_name", "mmseg")
        self._cfg = {"_scope_": scope, **backbone, **kwargs}
        inner = self.__dict__["inner"] = MODELS.build(copy.deepcopy(self._cfg))
        self._random = dict.fromkeys(name for name, _ in inner.named_parameters())
        prepare_tuning(inner, **(tuning or {}))
        self._trains = {name: p.requires_grad for name, p in inner.named_parameters()}
        for table in ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"):
            self.__dict__[table] = inner.__dict__[table]

    def init_weights(self) -> None:
        """Initialise a plain backbone as its config says, and take over its weights."""
        # Whatever way a backbone loads its weights, those it leaves random differ between builds.
        first, second = self._plain_weights(), self._plain_weights()
        load_weights(self, first, "the plain backbone")
        self._random = {name: None for name in first if not torch.equal(first[name], second[name])}
        self.is_init = True
        count = sum(p.numel() for p in self.parameters() if p.requires_grad)
        loaded = len(first) - len(self._random)
        print_log(
            f"Loaded {loaded} of {len(first)} backbone tensors; {count:,} values train", "current"
        )

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self._random:
            raise WeightMismatchError(
                f"These backbone weights are still random: {name_some(self._random, 4)}. SVF needs "
                "pre-trained ones: check the backbone's init_cfg or pretrained, and its prefix, "
                "or load a checkpoint."
            )
        return self.inner(*args, **kwargs)

    def train(self, mode: bool = True) -> "SVFBackbone":
        self.training = mode
        self.inner.train(mode)
        for name, parameter in self.named_parameters():  # `frozen_stages` acts at every train()
            parameter.requires_grad_(self._trains.get(name, False))
        return self

    def _plain_weights(self) -> dict[str, Tensor]:
        plain = MODELS.build(copy.deepcopy(self._cfg))
        plain.init_weights()
        return plain.state_dict()

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        self._random = {
            name: None
            for name in self._random
            if prefix + name not in state_dict and f"{prefix}{name}{SUFFIX}.S" not in state_dict
        }
        self.inner._load_from_state_dict(state_dict, prefix, *args)
