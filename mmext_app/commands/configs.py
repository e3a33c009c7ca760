"""``mmext configs``."""

from pathlib import Path
from typing import Annotated

import typer

from mmext.io.shipped import CONFIGS, find_config, shipped_configs
from mmext.io.writing import new_file
from mmext.stack import require_module
from mmext_app.options import Json, Overrides, TakesOverrides, parsed_overrides, reporting

app = typer.Typer()


@app.command(cls=TakesOverrides)
def configs(
    name: Annotated[str, typer.Argument(help="Part of a name; with --out, a whole one.")] = "",
    out: Annotated[Path | None, typer.Option(help="Copy it to this new .py file.")] = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """List the shipped configs, or copy one out to edit.

    The copy is complete in itself.

    Example: mmext configs spcl_r50_1xb64-50e_own --out mine.py
    """
    with reporting(as_json) as result:
        if out is None and overrides:
            raise ValueError("--cfg-options changes the copy, so it needs --out.")
        if out is None:
            result["config"] = [
                key
                for key, path in shipped_configs().items()
                if name in path.relative_to(CONFIGS).as_posix()
            ]
            return
        if out.exists() or out.suffix != ".py":
            raise ValueError(f"--out must be a new .py file; got {out}.")
        text = find_config(name).read_text("utf-8")
        if overrides or '_base_ = "mmdet::' not in text:  # mmdet finds such a base from anywhere
            require_module("mmengine", "mmext")
            from mmext.engine.overrides import with_overrides
            from mmext.engine.settings import stand_alone

            stand_alone(cfg := with_overrides(find_config(name), parsed_overrides(overrides)))
            text = cfg.pretty_text
        with new_file(out) as partial:
            partial.write_text(text, "utf-8")
        result["wrote"] = out
