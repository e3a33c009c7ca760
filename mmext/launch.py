"""Training and testing a config with the script of the toolbox that it is written for."""

import runpy
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from mmengine import Config

_USAGE = """usage: {script}.py CONFIG {checkpoint}[options]

The options are those of the config's toolbox. List them with: {script}.py CONFIG --help"""


def run_toolbox_script(script: Literal["train", "test"], args: Sequence[str]) -> None:
    """Run ``train.py`` or ``test.py`` of the config's ``default_scope``, in this process."""
    config = next((arg for arg in args if arg.endswith(".py") and "=" not in arg), None)
    if config is None:
        print(_USAGE.format(script=script, checkpoint="CHECKPOINT " if script == "test" else ""))
        sys.exit(0 if {"-h", "--help"} & set(args) else 2)
    if not Path(config).is_file():
        sys.exit(f"error: no config file at {config}")
    toolbox = Config.fromfile(config, import_custom_modules=False).get("default_scope")
    spec = find_spec(toolbox) if toolbox else None
    if spec is None or spec.origin is None:
        sys.exit(f"error: the default_scope of {config}, {toolbox}, is no installed toolbox")
    path = str(Path(spec.origin).parent / ".mim" / "tools" / f"{script}.py")
    sys.argv = [path, *args]
    runpy.run_path(path, run_name="__main__")
