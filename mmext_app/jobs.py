"""From a command's TASK, CONFIG or RUN and its flags to a config file with overrides."""

from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mmext.engine.option_names import check_for_slips
from mmext.io.shipped import CONFIGS, find_config, shipped_configs
from mmext.stack import require_module
from mmext_app.flags import Flags
from mmext_app.options import parsed_overrides
from mmext_app.paths import check_exists, check_weights, nearest_path
from mmext_app.runs import check_imports, has_checkpoint, other_data, saved_config
from mmext_app.starting_weights import RANDOM, backbone_of, inspect_weights, weights_options
from mmext_app.tasks import FINE_TUNING, TASKS, choose_config, task_folder

_START_SCORE = {"default_hooks.start_score.type": "StartScoreHook"}


def names_run(target: str) -> bool:
    """Whether it is a work directory or a checkpoint. A task's or a config's name comes first."""
    if target in TASKS or target in shipped_configs():
        return False
    return target.endswith(".pth") or Path(target).expanduser().is_dir()


def config_of(target: str) -> Path:
    """Return a config's file, or that of a task on a CPU."""
    try:
        return find_config(TASKS[target][0] if target in TASKS else target)
    except FileNotFoundError as error:
        hint = "".join(f"Did you mean {task}?" for task in get_close_matches(target, TASKS, 1))
        hint = hint or nearest_path(target) or f"The tasks are {', '.join(TASKS)}."
        raise FileNotFoundError(error if "?" in str(error) else f"{error} {hint}") from None


@dataclass
class Job:
    """What the user asked for. Making one finds most mistakes, and does not import torch.

    Attributes:
        target: A task, a config, or a run's work directory or checkpoint.
        pairs: The user's ``--cfg-options``.
        work_dir: None leaves it to the config.
        resumes: Whether ``--resume`` was given.
        config: The file. A task has its config for a CPU until ``settle`` chooses.
        run: The folder whose saved config is used, if any.
        reason: Why ``settle`` chose the config.
    """

    target: str
    data: str | None = None
    pairs: list[str] = field(default_factory=list)
    weights: str | None = None
    flags: Flags = field(default_factory=Flags)
    work_dir: Path | None = None
    resumes: bool = False
    config: Path = field(init=False)
    run: Path | None = field(default=None, init=False)
    reason: str = field(default="", init=False)

    def __post_init__(self) -> None:
        if not self.work_dir and self.overrides.get("work_dir"):
            self.work_dir = Path(self.overrides["work_dir"])
        self.config = self._find_config()
        self._check_paths()
        if find_spec("mmengine") is None:
            require_module("mmengine", "mmext")
        if self.values.get("runner_type") == "MMExtRunner":
            check_for_slips(self.values, self.overrides)
        elif self.data:  # there, an override of data_root does not reach the data sets
            raise ValueError(f"{self.config} is not built on mmext's configs, so it takes no DATA.")
        self._flag_options()
        self._check_default_data()

    @property
    def task(self) -> str | None:
        return self.target if self.target in TASKS else None

    @cached_property
    def overrides(self) -> dict[str, Any]:
        return parsed_overrides(self.pairs)

    @cached_property
    def values(self) -> dict[str, Any]:
        """The config as its file has it."""
        from mmengine import Config

        return Config.fromfile(self.config, import_custom_modules=False).to_dict()

    def settle(self) -> list[str]:
        """Choose a task's config, and return all overrides as ``KEY=VALUE``, the user's last."""
        require_module("mmengine", "mmext")
        chooses = self.task is not None and self.run is None
        source = self.weights or (self._default_weights() if chooses else None)
        is_trusted = self.overrides.get("trust_checkpoint", False)
        weights = inspect_weights(source, is_trusted) if source else None
        options: dict[str, Any] = {} if self.data is None else dict(data_root=self.data)
        if chooses:
            name, self.reason = choose_config(self.target, str(self.data), weights, self.overrides)
            self.config = find_config(name)
            del self.values
            options |= _START_SCORE
            if weights and weights.backbone:
                options[str(backbone_of(self.values["model"])[0])] = weights.backbone
        if weights:
            options |= weights_options(self.values, weights)
        options |= self._flag_options()
        return [*(f"{key}={value}" for key, value in options.items()), *self.pairs]

    def load(self) -> Any:
        """Return the config with all overrides, and import its plugins."""
        overrides = parsed_overrides(self.settle())
        from mmext.engine.overrides import with_overrides

        return with_overrides(self.config, overrides)

    def _flag_options(self) -> dict[str, Any]:
        return self.flags.options(self.values, self.resumes and self.run is not None)

    def _find_config(self) -> Path:
        if self.task:
            self.data = self.data or self.overrides.get("data_root")
            if self.data is None:
                raise ValueError(f"Give your data right after the task, as in: {self.task} photos")
            self.work_dir = self.work_dir or task_folder(self.task, self.data)
            if self.resumes and has_checkpoint(self.work_dir):  # perhaps on other hardware
                self.run = self.work_dir
        elif names_run(self.target):
            check_weights(path := Path(self.target).expanduser())
            self.run = path if path.is_dir() else path.parent
            self.work_dir = self.work_dir or self.run
        if self.run is None:
            return config_of(self.target)
        file, saved = saved_config(self.run)
        if not (self.task or self.overrides.get("trust_checkpoint")):
            check_imports(file, saved)
        return file

    def _check_paths(self) -> None:
        root = self.overrides.get("data_root", self.data)
        if self.data not in (None, root):
            raise ValueError(f"The data is given twice: as {self.data}, and as data_root={root}.")
        if root:
            check_exists(root)
        if self.weights not in (None, RANDOM):
            check_weights(self.weights, may_be_name=True)

    def _check_default_data(self) -> None:
        """A shipped config's own ``data_root`` is only a suggestion, so it is often missing."""
        is_given = self.data or any(
            "data_root" in key or "dataset" in key for key in self.overrides
        )
        root = self.values.get("data_root")
        if root and not is_given and self.config.is_relative_to(CONFIGS):
            check_exists(root, "That is the config's default. Give your data after its name.")

    def _default_weights(self) -> str | None:
        if self.task not in FINE_TUNING or {"checkpoint", "load_from"} & self.overrides.keys():
            return None
        pretraining = task_folder("pretrain", str(self.data))
        fits = has_checkpoint(pretraining) and not other_data(pretraining, str(self.data))
        return str(pretraining) if fits else RANDOM
