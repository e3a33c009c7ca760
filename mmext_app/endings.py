"""How ``train`` and ``test`` end: with the result, and the command to run next."""

import shlex
from os.path import relpath
from pathlib import Path
from typing import Any

from mmengine import MessageHub

from mmext.engine.facts import data_root
from mmext.engine.history import REPORT, main_scores, outcomes, shown
from mmext.engine.launch import Script
from mmext.io.config_text import parse_config
from mmext_app.jobs import Job
from mmext_app.progress import ProgressHook
from mmext_app.runs import has_checkpoint
from mmext_app.screen import say, say_facts


def scores_of_latest_run() -> dict[str, Any]:
    """Return the work directory, and the latest value of every validation and test score."""
    hub = MessageHub.get_current_instance()
    result = dict(work_dir=parse_config(hub.get_info("cfg"))["work_dir"])
    for key, history in hub.log_scalars.items():
        phase, _, name = key.partition("/")
        if phase in ("val", "test") and name not in ("time", "data_time"):
            result[name] = round(float(history.current()), 4)
    return result


def tell_ending(script: Script, progress: ProgressHook, job: Job) -> None:
    runner = progress.runner
    result, following = (_trained if script == "train" else _tested)(runner, job)
    if script == "train" and runner.iter == progress.first_step:
        result = "this run had already finished"
    say(f"Done: {result}." + (f" Next: mmext {shlex.join(following)}" if following else ""))


def _trained(runner: Any, job: Job) -> tuple[str, list[str]]:
    run, found = _shortened(runner.work_dir), outcomes(runner)
    if found and found[0].note:
        say_facts({"Model": found[0].note})
    if Path(run, REPORT).is_file():
        say_facts({"Report": Path(run, REPORT)})
    result = ", ".join(map(str, found)) or "no validation score"
    can_test = runner.cfg.get("test_dataloader")
    return result, _use(runner, run, job) or (["test", run] if can_test else [])


def _tested(runner: Any, job: Job) -> tuple[str, list[str]]:
    scores = scores_of_latest_run()
    del scores["work_dir"]
    main = main_scores(scores)
    others = [f"{name} {shown(score)}" for name, score in scores.items() if name not in main]
    if others:
        say_facts({"Also": ", ".join(others)})
    result = ", ".join(f"{name} {shown(score)}" for name, score in main.items()) or "no score"
    given = [job.target, *filter(None, [job.data])]
    if runner.start.source:
        hook = runner.cfg.default_hooks.get("visualization")
        could_draw = bool(job.run and hook and not hook.get("draw"))
        drawing = ["test", *given, "--show-dir", "drawn"] * could_draw
        return result, _use(runner, runner.start.source, job) or drawing
    following = ["train", *given] * bool(runner.cfg.get("train_cfg"))
    if job.task and job.work_dir and has_checkpoint(job.work_dir):
        following = ["test", str(job.work_dir)]
    return f"{result}, with no training", following


def _use(runner: Any, weights: str, job: Job) -> list[str]:
    """Return the command that puts the model to use. Words in capitals are the user's to fill."""
    cfg = runner.cfg
    # Such a data_root holds a benchmark's folder, or several, and not the images themselves.
    is_own = cfg.model.type != "SpCL" or "OwnReID" in str(cfg.get("test_dataloader"))
    data = (is_own and data_root(cfg.get("test_dataloader"))) or "IMAGES"
    pretrained = ["reconstruct", weights, data]
    if job.task and cfg.get("val_dataloader"):
        pretrained = ["train", "classify", data, "--weights", weights]
    return {
        "MRMAE": pretrained,
        "ImageClassifier": ["export", weights, "classifier.onnx"],
        "FewShotSegmentor": ["segment", weights, "IMAGES", "--image", "EXAMPLE", "--mask", "MASK"],
        "SpCL": ["cluster", weights, data],
    }.get(cfg.model.type, [])


def _shortened(path: str) -> str:
    return relpath(path) if Path(path).is_relative_to(Path.cwd()) else path
