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
from mmext_svf.core.factors import Factors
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
        self._has_loaded = False
        for table in ("_modules", "_parameters", "_buffers", "_non_persistent_buffers_set"):
            self.__dict__[table] = inner.__dict__[table]
        prepare_tuning(self, **(tuning or {}))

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
        if self._random and not self._was_copied_into():
            raise WeightMismatchError(
                f"These backbone weights are still random: {name_some(self._random, 4)}. SVF needs "
                "pre-trained ones: check the backbone's init_cfg or pretrained, and its prefix, "
                "or load a checkpoint."
            )
        return self.inner(*args, **kwargs)

    def train(self, mode: bool = True) -> "SVFBackbone":
        trains = {parameter: parameter.requires_grad for parameter in self.parameters()}
        self.training = mode
        self.inner.train(mode)
        for parameter, flag in trains.items():  # `frozen_stages` acts at every train()
            parameter.requires_grad_(flag)
        return self

    def _was_copied_into(self) -> bool:
        """Notice weights that came tensor by tensor, as a moving average's do, and not by loading.

        Factors start at zero, so nothing else can have filled them.
        """
        values = [m.S for m in self.modules() if isinstance(m, Factors)]
        if not self._has_loaded and values and all(s.any() for s in values):
            self._random = {}
        return not self._random

    def _plain_weights(self) -> dict[str, Tensor]:
        plain = MODELS.build(copy.deepcopy(self._cfg))
        plain.init_weights()
        return plain.state_dict()

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        self._has_loaded = True
        self._random = {
            name: None
            for name in self._random
            if prefix + name not in state_dict and f"{prefix}{name}{SUFFIX}.S" not in state_dict
        }
        self.inner._load_from_state_dict(state_dict, prefix, *args)
