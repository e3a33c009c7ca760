"""SVF on any registered backbone."""

from functools import partial
from typing import Any

from mmengine.logging import print_log
from mmengine.registry import DefaultScope
from mmseg.registry import MODELS
from torch import Size, Tensor, nn

from mmext.io.weights import WeightMismatchError
from mmext.messages import name_some
from mmext_svf.core.factors import SUFFIX, factors_in
from mmext_svf.core.svf import count_trainable
from mmext_svf.core.tuning import prepare_tuning
from mmext_svf.core.variant import Variant


@MODELS.register_module("SVFBackbone")
def svf_backbone(
    backbone: dict[str, Any], tuning: dict[str, Any] | None = None, **kwargs: Any
) -> nn.Module:
    """Build a backbone of which only the singular values train, or what ``tuning`` says instead.

    The result is that backbone, with its attributes and its tensors' names. So it loads the plain
    backbone's checkpoints, which it factors, as well as its own.

    Args:
        backbone: The plain backbone's config, with its own ``init_cfg`` or ``pretrained``.
        tuning: The arguments of ``prepare_tuning``: ``train``, ``stages``, ``names`` and
            ``kernel_sizes``. Default: the singular values of all layers.
        **kwargs: Go to the backbone, as does the ``pretrained`` that mmseg's segmentors pass on.
    """
    scope = getattr(DefaultScope.get_current_instance(), "scope_name", "mmseg")
    network = MODELS.build({"_scope_": scope, **backbone, **kwargs})
    # The toolboxes' TIMMBackbones load their weights while they are built, and say so by this.
    loaded = network.is_init = getattr(network, "is_init", False)
    weights = dict(network.named_parameters(remove_duplicate=False))
    network._shapes = {name: weight.shape for name, weight in network.named_parameters()}
    network._random = {} if loaded else dict(network._shapes)
    for path, layer in network.named_modules():
        if names := [name for name, _ in layer.named_parameters(recurse=False)]:
            note = partial(_note_load, network._random, f"{path}." if path else "", names)
            layer._register_load_state_dict_pre_hook(note)
    prepare_tuning(network, **(tuning or {}))
    for name, factors in factors_in(network).items():
        if loaded or _is_constant(weights[name]):  # as the offsets of deformable convs are
            factors.fill(weights[name])
    Guarded.adopt(network)
    return network


class Guarded(Variant):
    """A backbone under tuning, which refuses to run while any of its weights is random."""

    is_init: bool
    _shapes: dict[str, Size]
    _random: dict[str, Size]

    def init_weights(self) -> None:
        """Initialise as the backbone does. What it neither loads nor makes constant is random."""
        if self.is_init:
            return
        self._random.update(self._shapes)
        super().init_weights()  # type: ignore[misc]
        self.is_init = True
        weights = dict(self.named_parameters())
        weights |= {name: f.S for name, f in factors_in(self).items() if f.U.any()}  # not if empty
        for name in [n for n in self._random if n in weights and _is_constant(weights[n])]:
            del self._random[name]
        loaded, (trainable, _) = len(self._shapes) - len(self._random), count_trainable(self)
        print_log(
            f"Loaded {loaded} of {len(self._shapes)} backbone tensors; {trainable:,} values train",
            "current",
        )

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self._random and not self._was_copied_into():
            raise WeightMismatchError(
                f"These backbone weights are still random: {name_some(self._random, 4)}. SVF needs "
                "pre-trained ones: check the backbone's init_cfg or pretrained, and its prefix, "
                "or load a checkpoint."
            )
        return self.unguarded_forward(*args, **kwargs)

    def unguarded_forward(self, *args: Any, **kwargs: Any) -> Any:
        return super().forward(*args, **kwargs)

    def train(self, mode: bool = True) -> "Guarded":
        trains = {parameter: parameter.requires_grad for parameter in self.parameters()}
        super().train(mode)
        for parameter, flag in trains.items():  # `frozen_stages` acts at every train()
            parameter.requires_grad_(flag)
        return self

    def restore(self) -> None:
        """Merging leaves the guard in place."""

    def _was_copied_into(self) -> bool:
        """Notice weights that came tensor by tensor, as a moving average's do, and not by loading.

        Factors start at zero, so nothing else can have filled them.
        """
        untouched = not self.is_init and len(self._random) == len(self._shapes)
        values = [factors.S for factors in factors_in(self).values()]
        if untouched and values and all(s.any() for s in values):
            self._random.clear()
        return not self._random


def _note_load(
    random: dict[str, Size], path: str, names: list[str], state: Any, prefix: str, *_: Any
) -> None:
    """Strike off what a layer is about to load. A lenient load skips a tensor of another shape."""
    for name in names:
        fits = prefix + name in state and state[prefix + name].shape == random.get(path + name)
        if fits or f"{prefix}{name}{SUFFIX}.S" in state:
            random.pop(path + name, None)


def _is_constant(weight: Tensor) -> bool:
    """Whether it is all zeros or all ones, as a new norm layer's weights are."""
    return not weight.is_meta and any(bool((weight == value).all()) for value in (0, 1))
