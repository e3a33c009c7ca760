"""``mmext train`` and ``mmext test``."""

import os
import shlex
import sys
from argparse import ArgumentParser
from difflib import get_close_matches
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any

import typer

from mmext.engine.launch import Script, run_toolbox_script, script_flags
from mmext.io.shipped import CONFIGS
from mmext_app.flags import Flags
from mmext_app.jobs import Job, config_of, names_run
from mmext_app.options import (
    COMMAND_LINE,
    Json,
    OneDevice,
    Overrides,
    TakesOverrides,
    is_verbose,
    reporting,
)
from mmext_app.paths import check_weights
from mmext_app.runs import other_data
from mmext_app.screen import quiet, say, say_facts
from mmext_app.tasks import TASKS, task_folder

app = typer.Typer()
_PASS_ON = dict(allow_extra_args=True, ignore_unknown_options=True)
_TASK_NAMES = ", ".join(TASKS)
_RANDOM_START = (
    "Training from random weights needs very many images. For a better start, run "
    "'mmext train pretrain IMAGES', and give its work directory as --weights."
)
_FEW_SHOT = (
    "This model learns to segment new classes from examples. For a model of your own fixed "
    "classes, use 'mmext fit'."
)


@app.command(cls=TakesOverrides, context_settings=_PASS_ON)
def train(
    context: typer.Context,
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="TASK|CONFIG|RUN [DATA]",
            help=f"TASK is one of {_TASK_NAMES}. CONFIG is a file or a shipped config's name. "
            "RUN is a work directory. DATA is your folder of images; a TASK needs it.",
        ),
    ],
    epochs: Annotated[
        int | None, typer.Option(min=1, help="The learning rate's schedule stretches to fit.")
    ] = None,
    batch_size: Annotated[int | None, typer.Option(min=1, help="Images in a step.")] = None,
    size: Annotated[
        str | None, typer.Option(help="The input size in pixels: a side, or HEIGHT,WIDTH.")
    ] = None,
    weights: Annotated[
        str | None,
        typer.Option(help="What to start from: a run, a checkpoint, a backbone's name, or none."),
    ] = None,
    work_dir: Annotated[
        Path | None, typer.Option(help="Default: work_dirs/TASK_DATA, or work_dirs/CONFIG.")
    ] = None,
    overrides: Overrides = None,
    device: OneDevice = None,
    as_json: Json = False,
) -> None:
    """Train a model on your images.

    For a TASK, it picks the config that suits your hardware and data. --resume continues a stopped
    run, and --verbose shows the full log. Add -h for the toolbox's other flags, such as --amp.

    Example: mmext train reid crops --epochs 5
    """
    (target, data), rest = _split(context, "train", words, "train TASK|CONFIG|RUN [DATA]", 2)
    resume = _resume_flag(rest)
    if resume not in (None, "auto"):
        check_weights(resume)
    flags = Flags(epochs, batch_size, size)
    job = Job(target, data, overrides or [], weights, flags, work_dir, resume is not None)
    for key in () if job.resumes else ("checkpoint", "load_from"):  # by then they may be gone
        if (source := job.overrides.get(key)) and "{fold}" not in source:
            check_weights(source)
    _check_work_dir(job, is_given=bool(work_dir or job.overrides.get("work_dir")))
    _run(context, "train", job, rest, device, as_json)


def _check_work_dir(job: Job, is_given: bool) -> None:
    """Refuse to displace a run that the user has not asked to train again."""
    if job.run and job.target.endswith(".pth"):
        raise ValueError(
            f"{job.target} is a checkpoint. To continue from it: mmext train {job.run} --resume "
            f"{job.target}. To start a new run from it, give it as --weights."
        )
    if is_given or job.resumes:  # resuming compares the data itself
        return
    if job.run:
        raise ValueError(
            f"{job.run} holds a run. Add --resume to continue it, or --work-dir to repeat it."
        )
    if job.task and job.work_dir and (data := other_data(job.work_dir, str(job.data))):
        raise ValueError(f"{job.work_dir} holds a run on other data, {data}. Give a --work-dir.")


@app.command("test", cls=TakesOverrides, context_settings=_PASS_ON)
def score(
    context: typer.Context,
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="RUN [DATA] | CONFIG [WEIGHTS [DATA]] | TASK DATA",
            help="RUN is a work directory, or a checkpoint in one. With a TASK, or a CONFIG alone, "
            "the untrained backbone is scored.",
        ),
    ],
    work_dir: Annotated[Path | None, typer.Option(help="For the log. Default: the run's.")] = None,
    overrides: Overrides = None,
    device: OneDevice = None,
    as_json: Json = False,
) -> None:
    """Score a run on its test data, or on other data.

    --verbose shows the full log. Add -h for the toolbox's other flags, such as --show-dir.

    Example: mmext test work_dirs/reid_crops
    """
    usage = "test RUN [DATA], test CONFIG [WEIGHTS [DATA]] or test TASK DATA"
    (target, second, third), rest = _split(context, "test", words, usage, 3)
    if target not in TASKS and not names_run(target):
        weights, data = second, third
    elif third is not None:
        raise ValueError(f"{third} is one argument too many. Usage: mmext {usage}")
    else:
        weights, data = None if target in TASKS else target, second
    if target in TASKS and target not in ("segment", "reid"):
        run = task_folder(target, data or "DATA")
        raise ValueError(f"{target} has no untrained score. To score its run: mmext test {run}")
    job = Job(target, data, overrides or [], work_dir=work_dir)
    if weights:
        check_weights(weights)
    _run(context, "test", job, [*filter(None, [weights]), *rest], device, as_json)


def _split(
    context: typer.Context, script: Script, words: list[str], usage: str, count: int
) -> tuple[list[Any], list[str]]:
    """Return ``count`` arguments, padded with None, and then what is for the toolbox's script."""
    own: list[Any] = [*takewhile(lambda word: not word.startswith("-"), words)]
    if "-h" in words:
        if own and not names_run(own[0]):
            run_toolbox_script(script, [str(config_of(own[0])), "-h"])
        typer.echo(context.get_help())
        raise typer.Exit
    if not 0 < len(own) <= count:
        raise ValueError(f"Usage: mmext {usage}, and then the flags; got: {shlex.join(words)}")
    return own + [None] * (count - len(own)), words[len(own) :]


def _resume_flag(rest: list[str]) -> str | None:
    """Return the file after ``--resume``, ``auto`` if it stands alone, or None without it."""
    parser = ArgumentParser("mmext", add_help=False, allow_abbrev=False)
    parser.add_argument("--resume", nargs="?", const="auto")
    return parser.parse_known_args(rest)[0].resume


def _run(
    context: typer.Context,
    script: Script,
    job: Job,
    rest: list[str],
    device: str | None,
    as_json: bool,
) -> None:
    _check_flags(context, script, job, rest)
    # Only our runner tells its progress, so any other keeps its log on the screen.
    verbose = is_verbose(context) or job.values.get("runner_type") != "MMExtRunner"
    command = context.meta[COMMAND_LINE]
    with reporting(as_json) as result, quiet(verbose):
        if device is not None:
            _show_only(device)
        options = job.settle()
        if os.environ.get("RANK", "0") == "0":
            _introduce(script, job, options)
        args = [str(job.config), *rest, *["--cfg-options"] * bool(options), *options]
        args += ["--work-dir", str(job.work_dir)] * (job.work_dir is not None)
        from mmext_app.endings import scores_of_latest_run, tell_ending
        from mmext_app.progress import showing_progress

        with showing_progress(verbose) as progress:
            try:
                run_toolbox_script(script, args, command)
            except KeyboardInterrupt:
                if script == "train" and progress.runner:
                    again = command if job.resumes else f"{command} --resume"
                    say(f"Stopped. To continue from the last checkpoint: {again}", sys.stderr)
                raise
        if as_json:
            result |= scores_of_latest_run()
        elif progress.runner and progress.runner.rank == 0:
            tell_ending(script, progress, job)


def _check_flags(context: typer.Context, script: Script, job: Job, rest: list[str]) -> None:
    """The toolbox's script would find a wrong flag too, but only after all its imports."""
    if (known := script_flags(job.values.get("default_scope"), script)) is None:
        return
    own = [flag for parameter in context.command.params for flag in parameter.opts]
    for flag in (word.partition("=")[0] for word in rest if word.startswith("--")):
        if flag not in known:  # it would take an abbreviation, which ours would then override
            nearest = get_close_matches(flag, [*own, *known, "--verbose"], 1)
            hint = "".join(f" Did you mean {name}?" for name in nearest)
            raise ValueError(f"mmext {script} has no flag {flag} for this config.{hint}")


def _introduce(script: Script, job: Job, options: list[str]) -> None:
    name = job.config.stem if job.config.is_relative_to(CONFIGS) else str(job.config)
    say_facts({"Config": ", ".join(filter(None, [name, job.reason]))})
    if script == "train" and job.reason:
        is_random = "checkpoint=None" in options and not job.weights
        if is_random and not any(option.startswith("load_from=") for option in options):
            say_facts({"Note": _RANDOM_START})
        elif job.task == "segment":
            say_facts({"Note": _FEW_SHOT})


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
