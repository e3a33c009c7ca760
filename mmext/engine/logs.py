"""Importing this sends what the toolbox-free code logs to the log of the current run."""

import logging

from mmengine.logging import print_log


class _ToCurrentRun(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_log(record.getMessage(), "current", record.levelno)


_logger = logging.getLogger("mmext")
_logger.addHandler(_ToCurrentRun())
_logger.setLevel(logging.INFO)
_logger.propagate = False
