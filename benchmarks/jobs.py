"""Measuring in other processes, so that a crash or a hang costs one result alone."""

import multiprocessing
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import Any

Result = dict[str, Any]

_GRACE = 3  # seconds in which an idle process ends by itself, and takes its helpers along


class Worker:
    """A process that keeps its imports and its compiled code from one call to the next."""

    def __init__(self) -> None:
        self._process: Any = None

    def call(self, deadline: float, function: Callable[..., Result], *args: Any) -> Result:
        """Return what ``function`` does, or else an ``error``. After one, the process is new.

        Args:
            deadline: By ``time.monotonic``.
        """
        if time.monotonic() >= deadline:
            return dict(error="out of time")
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs,))
            self._process.start()
            theirs.close()
        try:
            self._pipe.send((function, args))
            has_ended = self._pipe.poll(max(deadline - time.monotonic(), 0))
            result = self._pipe.recv() if has_ended else dict(error="out of time")
        except (EOFError, OSError):
            result = dict(error="the process has died")
        if "error" in result:
            self.close()  # a CUDA error spoils all later work in its process
        return result

    def close(self) -> None:
        if self._process is not None:
            self._pipe.close()
            self._process.join(_GRACE)
            self._process.kill()
            self._process.join()
            self._process = None


def _serve(pipe: Connection) -> None:
    while True:
        try:
            function, args = pipe.recv()
        except EOFError:
            return
        try:
            result = function(*args)
        except Exception as error:
            traceback.print_exc()
            result = dict(error=f"{type(error).__name__}: {error}")
        pipe.send(result)


class Capacity:
    """Lets threads share an amount, such as a GPU's memory. A need above it gets all of it."""

    def __init__(self, total: float) -> None:
        self._total = self._free = total
        self._changed = threading.Condition()

    @contextmanager
    def taken(self, amount: float) -> Iterator[None]:
        amount = min(amount, self._total)
        with self._changed:
            self._changed.wait_for(lambda: self._free >= amount - 1e-6)
            self._free -= amount
        try:
            yield
        finally:
            with self._changed:
                self._free += amount
                self._changed.notify_all()
