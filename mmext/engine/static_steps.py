"""Whether a model's training step is static, so that replaying its kernels equals running it.

Such a model splits ``loss`` in two. ``step_inputs(inputs, data_samples)`` does the host's work and
returns a dict of tensors and plain values. ``step_losses(**those)`` reads nothing but them, the
parameters and the buffers, and updates buffers in place. A class opts out of replaying with
``launch_bound = False``.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from inspect import isroutine
from typing import Any

import torch
from mmengine.model import BaseModel
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten

from mmext.engine.model_state import HostGenerators, Structure, all_modules, hook_tables
from mmext.engine.self_check import gradients

# Other code may read the epoch, a global or a clock, and a replay would keep the first value.
_KNOWN_PACKAGES = {
    *("mmext", "mmext_mrmae", "mmext_spcl", "mmext_svf"),
    *("mmcv", "mmdet", "mmengine", "mmpretrain", "mmseg"),
    *("open_clip", "timm", "torch", "torchvision"),
}
_WAITING = {"_linalg_check_errors", "_local_scalar_dense", "allclose", "equal", "is_nonzero"}
_COPYING = {"_to_copy", "copy_"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}


def tensors_in(values: Any) -> list[Tensor]:
    return [leaf for leaf in tree_flatten(values)[0] if isinstance(leaf, Tensor)]


def has_static_step(model: nn.Module) -> bool:
    """Whether ``step_losses`` is all that the model's ``train_step`` computes."""
    classes = type(model).__mro__
    owner = next((i for i, kind in enumerate(classes) if "step_losses" in vars(kind)), None)
    return (
        owner is not None
        and not any({"forward", "loss"} & vars(kind).keys() for kind in classes[:owner])
        and all(
            getattr(type(model), name) is getattr(BaseModel, name)
            for name in ("parse_losses", "train_step")
        )
        and not {"loss", "parse_losses", "train_step"} & vars(model).keys()
    )


def foreign_code(model: nn.Module) -> str | None:
    """Name a module, function or hook that is neither ours nor from a library that we use."""
    modules = [m for m in all_modules(model) if m is not getattr(model, "data_preprocessor", None)]
    classes = (kind for m in modules for kind in type(m).__mro__ if issubclass(kind, nn.Module))
    attributes = (value for module in modules for value in vars(module).values())
    functions = filter(isroutine, (v.func if isinstance(v, partial) else v for v in attributes))
    hooks = (hook for table in hook_tables(model) for hook in table.values())
    code: object
    for code in (*classes, *functions, *hooks):
        if (getattr(code, "__module__", None) or "").partition(".")[0] not in _KNOWN_PACKAGES:
            return str(getattr(code, "__qualname__", None) or type(code).__name__)
    return None


class HostUse(TorchDispatchMode):
    """Notes the operations that wait for ``device``, or that take data from the host.

    Attributes:
        found: Their names, in order.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.found: list[str] = []

    def __torch_dispatch__(
        self,
        func: Any,
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        name = func.overloadpacket.__name__
        if name in _INDEXING:
            uses_host = any(index.dtype == torch.bool for index in tensors_in(args[1]))
        elif name == "lift_fresh":  # torch.tensor(...). A number on the CPU is a constant.
            uses_host = bool(result.ndim) or not result.is_cpu
        else:
            uses_host = name in _WAITING or torch.Tag.dynamic_output_shape in func.tags
        # Kernels take and give single numbers on the host, such as attention's seed.
        arrays = [t for t in tensors_in((args, result)) if t.numel() > 1 or name in _COPYING]
        if uses_host or any(tensor.device.type != self.device.type for tensor in arrays):
            self.found.append(name)
        return result


def why_not_static(model: Any, packed: Mapping[str, Any]) -> str | None:
    """Run one step, which changes the buffers, and name what a replay of it would get wrong."""
    if any(parameter._backward_hooks for parameter in model.parameters()):
        return "a parameter has a hook"
    device = next(model.parameters()).device
    structure, generators = Structure(model), HostGenerators()
    with HostUse(device) as host:
        gradients(model, model.step_losses(**packed))
    if host.found:
        return f"the step needs the host for {host.found[0]}"
    if generators.have_drawn(device):
        return "the step draws random numbers on the host"
    if structure.has_changed():
        return "the step changes an attribute of the model, or replaces a tensor"
    return None
