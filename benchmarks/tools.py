"""Calling the training and test scripts as a user does."""

import json
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

REPO = Path(__file__).parents[1]


def run_tool(name: str, *args: object) -> None:
    """Run ``tools/NAME.py`` with its log on stderr, which keeps stdout for the results."""
    _run(REPO / "tools" / f"{name}.py", *args)


def run_stock_tool(toolbox: str, name: str, *args: object) -> None:
    """The same for the script that ships with a toolbox."""
    _run(files(toolbox) / ".mim" / "tools" / f"{name}.py", *args)


def last_scores(work_dir: Path) -> dict[str, float]:
    return json.loads(max(work_dir.glob("*/*.json")).read_text())


def _run(*args: object) -> None:
    subprocess.run([sys.executable, *map(str, args)], check=True, stdout=sys.stderr)
