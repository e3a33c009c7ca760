"""Reading values from a GPU without leaving it idle.

A GPU works through a queue. Reading its latest value waits until the queue is empty, and the GPU
then has nothing to do while Python prepares the next step.
"""

from collections import OrderedDict
from typing import Any

import torch
from mmengine.logging import HistoryBuffer, MessageHub
from mmengine.optim import OptimWrapper
from torch import Tensor

_MOST_UNREAD = 1000


class Later:
    """A number on its way to the host. Read a step later, it waits for no work queued since."""

    def __init__(self, value: Tensor) -> None:
        self._copy = value.detach().to("cpu", non_blocking=value.is_cuda, copy=True)
        self._arrived = torch.cuda.current_stream().record_event() if value.is_cuda else None

    def read(self) -> float:
        if self._arrived is not None:
            self._arrived.synchronize()
        return self._copy.item()


class _PatientHub(MessageHub):
    """Leaves logged tensors on their device until someone asks for their history."""

    _unread: dict[str, list[tuple[Tensor, int]]]

    def update_scalar(self, key: str, value: Any, count: int = 1, resumed: bool = True) -> None:
        # A key's first value gives it its place in the log.
        if isinstance(value, Tensor) and key in self._log_scalars:
            unread = self._unread.setdefault(key, [])
            unread.append((value.detach().clone().reshape(()), count))
            if len(unread) == _MOST_UNREAD:
                self._read(key)
        else:
            self._read(key)
            super().update_scalar(key, value, count, resumed)

    def _read(self, *keys: str) -> None:
        for key in keys:
            if unread := self._unread.pop(key, None):
                values, counts = zip(*unread, strict=True)
                for value, count in zip(torch.stack(values).tolist(), counts, strict=True):
                    self._log_scalars[key].update(value, count)

    def get_scalar(self, key: str) -> HistoryBuffer:
        self._read(key)
        return self._log_scalars[key] if key in self._log_scalars else super().get_scalar(key)

    @property
    def log_scalars(self) -> OrderedDict[str, HistoryBuffer]:
        self._read(*self._unread)
        return self._log_scalars

    def state_dict(self) -> dict[str, Any]:
        self._read(*self._unread)
        return super().state_dict()


def log_without_waiting(hub: MessageHub) -> None:
    """Change ``hub`` in place: ``MessageHub.get_current_instance`` finds no subclass's instance."""
    if not isinstance(hub, _PatientHub):
        hub.__class__ = _PatientHub
        hub._unread = {}


def clip_without_waiting(wrapper: OptimWrapper) -> None:
    """Log the gradients' norm as a tensor. mmengine reads whatever its ``clip_func`` returns."""
    clip = wrapper.clip_func

    def clip_and_log(*args: Any, **kwargs: Any) -> None:
        if (norm := clip(*args, **kwargs)) is not None:
            wrapper.message_hub.update_scalar(f"train/{wrapper.grad_name}", norm)

    wrapper.clip_func = clip_and_log
