"""Keeping the screen for what a user needs. All other output goes to the run's log."""

import io
import logging
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, TextIO

from tqdm import tqdm

from mmext.config.sections import TOOLBOXES

_PASSING_ON = (__name__, "logging", "mmengine.logging.logger", "warnings", "_py_warnings")
# It tells when a toolbox's backbone does not fit its weights, and then goes on.
_WORTH_HEARING = ("mmengine.runner.checkpoint",)


def say(text: str, file: TextIO | None = None) -> None:
    """Print a line above any progress bar, also from within ``quiet``."""
    with tqdm.external_write_mode(sys.stderr):
        print(text, file=file or real_stdout(), flush=True)


def say_facts(facts: dict[str, Any]) -> None:
    for name, value in facts.items():
        say(f"{name:9}{value}")


def real_stdout() -> TextIO:
    return getattr(sys.stdout, "screen", sys.stdout)


@contextmanager
def quiet(verbose: bool, level: int = logging.WARNING) -> Iterator[None]:
    """Send prints, log records and warnings to the log file of the latest run.

    Those from mmext or the user's own code also reach the screen, once each. So does any library's
    logged error. An exception's traceback goes to the log.

    Args:
        verbose: Change nothing.
        level: The lowest that reaches the screen.
    """
    if verbose:
        yield
        return
    sink = _Sink(sys.stdout, level)
    # mmengine makes loggers outside the usual tree, so no handler or filter would see them all.
    usual = logging.Logger.handle, warnings.showwarning
    logging.Logger.handle = lambda self, record: sink.take(self, record)  # type: ignore[method-assign]
    warnings.showwarning = sink.take_warning
    try:
        with redirect_stdout(sink):
            yield
    except Exception:
        sink.log(_record(logging.ERROR, traceback.format_exc()))
        raise
    finally:
        logging.Logger.handle, warnings.showwarning = usual  # type: ignore[method-assign]
        sink.is_active = False


class _Sink(io.TextIOBase):
    """Stands in for stdout. It holds back what comes before a run has opened its log."""

    encoding = "utf-8"

    def __init__(self, screen: TextIO, level: int) -> None:
        self.screen, self.level, self.is_active = screen, level, True
        self._files: list[logging.Handler] = []
        self._waiting: list[logging.LogRecord] = []
        self._shown: set[str] = set()
        self._line = ""

    def write(self, text: str) -> int:
        if not self.is_active:  # a logger that was made meanwhile keeps this stream
            return sys.stdout.write(text)
        lines, _, self._line = (self._line + text).rpartition("\n")
        if lines:
            self.log(_record(logging.INFO, lines))
        return len(text)

    def take(self, logger: logging.Logger, record: logging.LogRecord) -> None:
        if logger.disabled:
            return
        if files := [h for h in logger.handlers if isinstance(h, logging.FileHandler)]:
            self._files = [*files]
        self._show(record)
        self.log(record)

    def take_warning(self, message: Any, category: type[Warning], *_: Any, **__: Any) -> None:
        record = _record(logging.WARNING, str(message))
        if category is UserWarning:
            self._show(record)
        self.log(record)

    def log(self, record: logging.LogRecord) -> None:
        self._waiting.append(record)
        if self._files:
            records, self._waiting = self._waiting, []
            for file in self._files:
                for each in (each for each in records if each.levelno >= file.level):
                    file.handle(each)

    def _show(self, record: logging.LogRecord) -> None:
        if record.levelno < self.level:
            return
        if record.levelno < logging.ERROR and not _is_worth_hearing():
            return
        if (message := record.getMessage()) not in self._shown:
            self._shown.add(message)
            say("warning: " * (record.levelno >= logging.WARNING) + message, sys.stderr)


def _record(level: int, text: str) -> logging.LogRecord:
    return logging.LogRecord("mmext", level, "", 0, text, None, None)


def _is_worth_hearing() -> bool:
    """Whether the code that is logging or warning right now is ours or the user's."""
    callers = (frame.f_globals for frame, _ in traceback.walk_stack(sys._getframe()))
    origin = next(caller for caller in callers if caller.get("__name__") not in _PASSING_ON)
    module = origin.get("__name__", "")
    if module.startswith(("mmext", *_WORTH_HEARING)):
        return True
    is_toolbox = module.partition(".")[0] in ("mmcv", "mmengine", *TOOLBOXES)
    return not (is_toolbox or "-packages" in (origin.get("__file__") or ""))
