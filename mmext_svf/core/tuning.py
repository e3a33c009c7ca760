"""SVF and the other ways of tuning a backbone that the paper compares it with."""

import re
from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F

from mmext_svf.core.factors import factors_in
from mmext_svf.core.svf import factor_layers, freeze, weight_names
from mmext_svf.core.targets import select_layers


def prepare_tuning(module: nn.Module, train: str = "S", **targets: Any) -> None:
    """Decide, in place, what trains. Factors stay empty until weights are loaded.

    Running statistics are always frozen.

    Args:
        train: Any of the letters ``U``, ``S`` and ``V`` for those factors of the targets;
            ``weights`` for the targets themselves; ``bias`` for the biases in the blocks that hold
            them; ``adapter`` for a new bottleneck after each; ``all``; or ``nothing``.
        **targets: The filters of ``select_layers``. ``all`` and ``nothing`` ignore them.
    """
    if train in ("all", "nothing"):
        freeze(module)
        module.requires_grad_(train == "all")
        return
    layers = select_layers(module, **targets)
    if re.fullmatch("[USV]+", train):
        for factors, _ in factor_layers(module, layers):
            for name, parameter in factors.named_parameters():
                parameter.requires_grad_(name in train)
        return
    freeze(module)
    if train == "weights":
        for layer in layers.values():
            for name in weight_names(layer):
                layer.get_parameter(name).requires_grad_()
    elif train == "bias":
        for path in layers:
            for name, parameter in module.get_submodule(path.rpartition(".")[0]).named_parameters():
                parameter.requires_grad_(name.endswith("bias"))
    elif train == "adapter":
        for layer in layers.values():
            if not isinstance(layer, nn.Conv2d):
                raise ValueError("Adapters follow convs only: choose them with kernel_sizes.")
            layer.adapter = Adapter(layer.out_channels)
            layer.register_forward_hook(_adapt)
    else:
        raise ValueError(
            f"train must be letters of USV, weights, bias, adapter, all or nothing; got '{train}'."
        )


def singular_values(module: nn.Module) -> dict[str, tuple[Tensor, Tensor]]:
    """Return each factored weight's singular values as (initial, now), largest initial first."""
    result = {}
    for name, factors in factors_in(module).items():
        initial, order = factors.initial.flatten().sort(descending=True)
        now = factors.S.detach().flatten()[order]
        result[name.removesuffix(".weight")] = initial.cpu(), now.cpu()
    return result


class Adapter(nn.Module):
    """A residual bottleneck of 1x1 convs that starts as the identity."""

    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__()
        width = max(channels // reduction, 1)
        self.down = nn.Conv2d(channels, width, 1)
        self.up = nn.Conv2d(width, channels, 1, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.up(F.relu(self.down(x)))

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        if f"{prefix}up.weight" not in state_dict:  # weights from before it was added
            state_dict.update(self.state_dict(prefix=prefix))
            state_dict[f"{prefix}up.weight"] = self.up.weight.new_zeros(self.up.weight.shape)
        super()._load_from_state_dict(state_dict, prefix, *args)


def _adapt(layer: Any, inputs: Any, output: Tensor) -> Tensor:
    return layer.adapter(output)
