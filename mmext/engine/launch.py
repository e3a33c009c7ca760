"""Training and testing a config with the script of the toolbox that it is written for."""

import os
import re
import shlex
import sys
import time
from argparse import ArgumentParser
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, redirect_stderr
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from io import StringIO
from pathlib import Path
from typing import Any, Literal

from mmext.messages import StackError
from mmext.stack import require_module

_USAGE = """usage: {script}.py CONFIG {checkpoint}[options]

The options are those of the config's toolbox. List them with: {script}.py CONFIG --help"""

Script = Literal["train", "test"]


def run_toolbox_script(script: Script, args: Sequence[str], command: str | None = None) -> None:
    """Run ``train.py`` or ``test.py`` of the config's ``default_scope``, in this process.

    Args:
        command: What the user typed, for the run's report. Default: that of our scripts.
    """
    config = next((arg for arg in args if arg.endswith(".py") and "=" not in arg), None)
    if config is None:
        print(_USAGE.format(script=script, checkpoint="[CHECKPOINT] " if script == "test" else ""))
        sys.exit(0 if {"-h", "--help"} & set(args) else 2)
    if not Path(config).is_file():
        sys.exit(f"error: no config file at {config}")
    try:
        require_module("mmengine", "mmext")
        from mmengine import Config

        cfg = Config.fromfile(config)
    except StackError as error:
        sys.exit(f"error: {error}")
    toolbox = cfg.get("default_scope")
    if (path := _script_path(toolbox, script)) is None:
        sys.exit(f"error: the default_scope of {config}, {toolbox}, is no installed toolbox")
    tool = _load(path)
    reporting: AbstractContextManager[None] = nullcontext()
    if cfg.get("runner_type") == "MMExtRunner":
        from mmext.engine.overrides import OverridesAction, with_overrides
        from mmext.engine.patches import adapt_script
        from mmext.engine.report import ReportHook
        from mmext.engine.runner import MMExtRunner
        from mmext.engine.watching import watched_by

        typed = command or _script_command(script, args)
        reporting = watched_by(lambda: ReportHook(typed))

        parser = ArgumentParser(script, add_help=False, allow_abbrev=False)
        parser.add_argument("--cfg-options", nargs="+", action=OverridesAction)
        merged = with_overrides(cfg.to_dict(), parser.parse_known_args(args)[0].cfg_options)

        adapt_script(tool, MMExtRunner, OverridesAction)
        args = _with_option(_resume_as_option(list(args), config), f"job={script}")
        if script == "test" and not _parses(tool, path, args):  # what a run would start from
            after = args.index(config) + 1
            args = [*args[:after], merged.get("load_from") or "", *args[after:]]
    sys.argv = [str(path), *args]
    try:
        with reporting:
            tool.main()
    except SystemExit:  # on SIGTERM, which all processes honour together
        _leave_process_group()
        raise
    _leave_process_group()


def script_flags(toolbox: str | None, script: Script) -> list[str] | None:
    """Return the flags of a toolbox's script, or None if it is missing. Nothing is imported."""
    if (path := _script_path(toolbox, script)) is None:
        return None
    return re.findall(r"""['"](--[\w-]+)['"]""", path.read_text("utf-8"))


def _script_path(toolbox: str | None, script: Script) -> Path | None:
    spec = find_spec(toolbox) if toolbox else None
    if spec is None or spec.origin is None:
        return None
    return Path(spec.origin).parent / ".mim" / "tools" / f"{script}.py"


def _script_command(script: Script, args: Sequence[str]) -> str:
    processes = os.environ.get("LOCAL_WORLD_SIZE")  # torchrun sets it
    launcher = ["torchrun", f"--nproc-per-node={processes}"] if processes else ["python"]
    return shlex.join([*launcher, f"tools/{script}.py", *args])


def _parses(tool: Any, path: Path, args: Sequence[str]) -> bool:
    """Whether the script takes ``args``. Its test needs a checkpoint, which ours may leave out."""
    sys.argv = [str(path), *args]
    try:
        with redirect_stderr(StringIO()):
            tool.parse_args()
    except SystemExit as stop:
        if not stop.code:  # it has printed its help
            raise
        return False
    return True


def _leave_process_group() -> None:
    from torch import distributed

    if distributed.is_available() and distributed.is_initialized():
        distributed.destroy_process_group()
        # Gloo's threads need the GIL to free the last tensors, and abort if Python is exiting.
        time.sleep(0.5)


def _load(path: Path) -> Any:
    spec: Any = spec_from_file_location(path.stem, path)
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _resume_as_option(args: list[str], config: str) -> list[str]:
    """Give ``--resume [FILE]`` one meaning: the toolboxes' own flags overwrite ``load_from``."""
    args = [part for arg in args for part in (arg.split("=", 1) if arg[:2] == "--" else [arg])]
    if "--resume" not in args:
        return args
    at = args.index("--resume")
    has_file = at + 1 < len(args) and args[at + 1][:1] != "-" and args[at + 1] != config
    option = f"resume_from={args[at + 1] if has_file else 'auto'}"
    del args[at : at + 1 + has_file]
    return _with_option(args, option)


def _with_option(args: list[str], option: str) -> list[str]:
    return [*args, "--cfg-options", option]
