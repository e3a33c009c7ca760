"""Calling the training and test scripts as a user does."""

import subprocess
import sys
from pathlib import Path

REPO = Path(__file__).parents[1]


def run_tool(name: str, *args: object) -> None:
    """Run ``tools/NAME.py`` with its log on stderr, which keeps stdout for the results."""
    command = [sys.executable, REPO / "tools" / f"{name}.py", *args]
    subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr)
