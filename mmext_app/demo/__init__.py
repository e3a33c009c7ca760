"""The demo. Each part is a module with ``run(folder) -> list[Result]``, imported when used."""

import logging
from collections.abc import Sequence
from enum import Enum
from importlib import import_module
from pathlib import Path

from mmext.io.writing import locked
from mmext.stack import require_module
from mmext_app.demo.report import report
from mmext_app.screen import quiet


class Part(str, Enum):
    photos = "photos"
    mrmae = "mrmae"
    detection = "detection"
    svf = "svf"
    spcl = "spcl"


def run_demo(parts: Sequence[Part], work_dir: Path, verbose: bool = False) -> None:
    """Run each part in its own folder under ``work_dir``, and report them together."""
    with locked(work_dir):
        with quiet(verbose, logging.ERROR):  # warnings are about its own data, and expected
            if {*parts} - {Part.photos}:
                require_module("mmengine", "The demo")  # ahead of the parts' own imports
            results = {
                part.value: import_module(f"mmext_app.demo.{part.value}").run(
                    work_dir.absolute() / part.value
                )
                for part in parts
            }
        report(results, work_dir)
