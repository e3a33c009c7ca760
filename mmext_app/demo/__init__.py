"""The demo. Each part is a module with ``run(folder) -> list[Result]``, imported when used."""

from collections.abc import Iterable
from enum import Enum
from importlib import import_module
from pathlib import Path

from mmext.io.writing import locked
from mmext.stack import require_module
from mmext_app.demo.report import report


class Part(str, Enum):
    mrmae = "mrmae"
    detection = "detection"
    svf = "svf"
    spcl = "spcl"


def run_demo(parts: Iterable[Part], work_dir: Path) -> None:
    """Run each part in its own folder under ``work_dir``, and report them together."""
    require_module("mmengine", "The demo")  # ahead of the parts' own imports of the toolboxes
    with locked(work_dir):
        results = {
            part.value: import_module(f"mmext_app.demo.{part.value}").run(
                work_dir.absolute() / part.value
            )
            for part in parts
        }
        report(results, work_dir)
