"""What mmengine's options put around a model: DDP and synchronised BN."""

from collections.abc import Mapping
from typing import Any

from mmengine.device import get_device
from mmengine.model import BaseTTAModel, is_model_wrapper, revert_sync_batchnorm
from mmengine.registry import MODEL_WRAPPERS
from mmengine.runner import Runner
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.parallel import DistributedDataParallel

_PLAIN_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


def bare_model(runner: Runner) -> Any:
    """Return the model inside any DDP or test-time augmentation wrapper."""
    model = runner.model
    while is_model_wrapper(model) or isinstance(model, BaseTTAModel):
        model = model.module
    return model


def ddp_options(given: Mapping[str, Any] | None, find_unused_parameters: bool) -> dict[str, Any]:
    """Return ``model_wrapper_cfg`` over the defaults, which mmengine drops once it is set."""
    defaults = dict(
        type="MMDistributedDataParallel",
        broadcast_buffers=False,
        find_unused_parameters=find_unused_parameters,
    )
    options: dict[str, Any] = {**defaults, **(given or {})}
    kind = options["type"]
    kind = MODEL_WRAPPERS.get(kind) if isinstance(kind, str) else kind
    if not (isinstance(kind, type) and issubclass(kind, DistributedDataParallel)):
        raise ValueError(
            f"model_wrapper_cfg.type={options['type']} is not supported: checkpoints and resuming "
            "need each process to hold the whole model. Use MMDistributedDataParallel."
        )
    return options


def wrap_on_cpu(model: nn.Module, options: dict[str, Any]) -> nn.Module:
    """mmengine would hand DDP a GPU's number, and a CPU has no SyncBN."""
    return MODEL_WRAPPERS.build(options, default_args=dict(module=revert_sync_batchnorm(model)))


def check_sync_bn(model: nn.Module, distributed: bool) -> None:
    norms = [layer for layer in model.modules() if isinstance(layer, _BatchNorm)]
    if special := next((layer for layer in norms if type(layer) not in _PLAIN_NORMS), None):
        raise ValueError(
            f"sync_bn would replace this model's {type(special).__name__} layers, and so change "
            "the method. They already act alike on any number of devices: remove sync_bn."
        )
    if norms and distributed and get_device() == "cpu":
        raise ValueError("sync_bn needs GPUs: torch cannot synchronise BN between CPU processes.")
