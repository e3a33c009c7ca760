"""The commands that take a config."""

import os
from pathlib import Path
from typing import Annotated, Literal

import typer
from rich.console import Console
from rich.table import Table

from mmext.engine.launch import run_toolbox_script
from mmext.io.shipped import CONFIGS, find_config, shipped_configs
from mmext.io.writing import locked, new_file, written_whole
from mmext_app.options import (
    Config,
    DataRoot,
    Device,
    Json,
    Overrides,
    TakesOverrides,
    load_config,
    reporting,
)

app = typer.Typer()
_PASS_ON = dict(allow_extra_args=True, ignore_unknown_options=True)


@app.command(context_settings=_PASS_ON)
def train(
    context: typer.Context, config: Config, device: Device = None, as_json: Json = False
) -> None:
    """Train. CONFIG -h lists the toolbox's options, such as --work-dir, --resume and --amp.

    Example: mmext train spcl_r50_1xb64-50e_own --cfg-options data_root=crops
    """
    _run("train", [str(find_config(config)), *context.args], device, as_json)


@app.command("test", context_settings=_PASS_ON)
def score(
    context: typer.Context,
    config: Config,
    weights: Annotated[
        str,
        typer.Argument(help="A checkpoint, its URL, or a work directory. Default: the backbone's."),
    ] = "",
    device: Device = None,
    as_json: Json = False,
) -> None:
    """Score a checkpoint. CONFIG WEIGHTS -h lists the toolbox's options, such as --show-dir.

    Example: mmext test spcl_r50_1xb64-50e_market1501 work_dirs/run --json
    """
    args = [str(find_config(config)), *filter(None, [weights]), *context.args]
    _run("test", args, device, as_json)


def _run(
    script: Literal["train", "test"], args: list[str], device: str | None, as_json: bool
) -> None:
    if device is not None:
        _show_only(device)
    with reporting(as_json) as result:
        run_toolbox_script(script, args)
        from mmengine import MessageHub

        from mmext.io.config_text import parse_config

        hub = MessageHub.get_current_instance()
        result["work_dir"] = parse_config(hub.get_info("cfg"))["work_dir"]
        for key, history in hub.log_scalars.items():
            phase, _, name = key.partition("/")
            if phase in ("val", "test") and name not in ("time", "data_time"):
                result[name] = round(float(history.current()), 4)


def _show_only(device: str) -> None:
    """mmengine takes the first GPU that it sees, so hide the others before torch looks."""
    kind, _, number = device.partition(":")
    if device != "cpu" and not (kind == "cuda" and (number or "0").isdigit()):
        raise ValueError(f"--device must be cpu, cuda or cuda:N; got '{device}'.")
    if kind == "cpu" or number:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        chosen = (
            "".join(visible.split(",")[int(number) :][:1])
            if visible is not None and number
            else number
        )
        os.environ["CUDA_VISIBLE_DEVICES"] = chosen
    import torch

    if kind == "cpu":
        from mmext.engine.patches import use_cpu

        use_cpu()
    if kind == "cuda" and not torch.cuda.is_available():
        raise ValueError(f"Cannot use the device '{device}': there is no such GPU.")


@app.command(cls=TakesOverrides)
def configs(
    name: Annotated[str, typer.Argument(help="Part of a name; with --out, a whole one.")] = "",
    out: Annotated[Path | None, typer.Option(help="Copy it to this new .py file.")] = None,
    overrides: Overrides = None,
    as_json: Json = False,
) -> None:
    """List the shipped configs, or copy one out, complete in itself, to edit.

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
            cfg = load_config(name, overrides)
            from mmext.engine.settings import stand_alone

            stand_alone(cfg)
            text = cfg.pretty_text
        with new_file(out) as partial:
            partial.write_text(text, "utf-8")
        result["wrote"] = out


@app.command(cls=TakesOverrides)
def radii(
    config: Config,
    eps: Annotated[
        list[float] | None, typer.Option(help="A radius; repeat it. Default: 0.3 to 0.8.")
    ] = None,
    checkpoint: Annotated[
        str | None, typer.Option(help="Default: the weights that training starts from.")
    ] = None,
    data_root: DataRoot = None,
    overrides: Overrides = None,
) -> None:
    """Print SpCL's clusters and outliers for a range of radii, without training.

    Example: mmext radii spcl_r50_1xb64-50e_own --data-root crops
    """
    cfg = load_config(config, overrides, data_root)
    from mmext_spcl.engine.radii import compare_radii

    rows = compare_radii(cfg, eps or [0.3, 0.4, 0.5, 0.55, 0.6, 0.65, 0.7, 0.8], checkpoint)
    table = Table("eps", *(name.replace("_", " ") for name in next(iter(rows.values()))))
    for radius, statistics in rows.items():
        table.add_row(str(radius), *(str(round(value, 3)) for value in statistics.values()))
    Console().print(table)


@app.command(cls=TakesOverrides)
def folds(
    config: Config,
    fold: Annotated[list[int] | None, typer.Option(help="Repeat it. Default: all.")] = None,
    seed: Annotated[
        list[int] | None, typer.Option(help="Of the test episodes; repeat it. Default: BAM's five.")
    ] = None,
    checkpoint: Annotated[
        str | None, typer.Option(help="Only test this file; {fold} stands for the fold.")
    ] = None,
    work_dir: Annotated[Path | None, typer.Option(help="Default: work_dirs/CONFIG.")] = None,
    data_root: DataRoot = None,
    overrides: Overrides = None,
) -> None:
    """Train and test a few-shot config on each fold, and print the papers' table.

    Example: mmext folds svf_bam_r50-psp_1xb8-200e_pascal5i-1shot
    """
    cfg = load_config(config, overrides, data_root)
    from mmext_svf.engine.fold_runs import folds_table, run_folds

    work_dir = work_dir or Path("work_dirs", Path(cfg.filename).stem)
    scores = run_folds(cfg, work_dir, fold, seed or (510, 365, 382, 322, 988), checkpoint)
    with locked(work_dir), written_whole(work_dir / "folds.md") as partial:
        partial.write_text(table := folds_table(scores), "utf-8")
    print(table)
