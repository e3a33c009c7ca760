"""Saving on SIGTERM, which schedulers send ahead of a kill, and going on from within the epoch."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from typing import Any

import torch
from mmengine.dist import all_reduce, get_comm_device, is_distributed
from torch.utils.data import DataLoader

from mmext.engine.waiting import Later


class Termination:
    """Turns SIGTERM into a request that training honours after its current step."""

    def __init__(self) -> None:
        self._requested = False
        self._deferring = multiprocessing.RawValue("b", False)
        self._usual: Any = None
        self._vote: Later | None = None

    def defer(self) -> None:
        # Only the main thread may handle signals.
        if not self._deferring.value and threading.current_thread() is threading.main_thread():
            self._usual = signal.signal(signal.SIGTERM, self._on_signal)
            self._deferring.value = True

    def end(self) -> None:
        if self._deferring.value:
            signal.signal(signal.SIGTERM, self._usual or signal.SIG_DFL)
        self._deferring.value = self._requested = False
        self._vote = None

    def _on_signal(self, *_: object) -> None:
        self._requested = True

    def is_requested(self) -> bool:
        """Whether any process has had the signal. All must ask at the same step.

        Several processes get the answer of the step before, for which no GPU has to stand still.
        """
        if not is_distributed():
            return self._requested
        requested = torch.full((), int(self._requested), device=get_comm_device())
        all_reduce(requested, "max")
        earlier, self._vote = self._vote, Later(requested)
        return earlier is not None and bool(earlier.read())

    def spare_workers(self, loader: DataLoader) -> None:
        """Slurm and torchrun signal the loader's workers too, whose death would end the run."""
        loader.worker_init_fn = _SparedWorker(self._deferring, loader.worker_init_fn)


class _SparedWorker:
    def __init__(self, deferring: Any, initialise: Callable[[int], None] | None) -> None:
        self.deferring = deferring
        self.initialise = initialise

    def __call__(self, worker: int) -> None:
        signal.signal(signal.SIGTERM, self._on_signal)
        if self.initialise is not None:
            self.initialise(worker)

    def _on_signal(self, *_: object) -> None:
        if not self.deferring.value:  # at exit, this is how the main process ends its workers
            os._exit(0)
