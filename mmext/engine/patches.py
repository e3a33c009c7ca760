"""Every place where we patch mmengine, a toolbox's script or a loader, each with its reason."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from itertools import islice
from typing import Any

from mmengine import Config
from mmengine.device import utils as device_utils
from mmengine.registry import Registry
from mmengine.runner import CheckpointLoader, Runner
from torch.utils.data import DataLoader

from mmext.config.sections import joined
from mmext.io.checkpoints import read_checkpoint

_OVERRIDES = "_mmext_overrides"
LookUp = Callable[[Registry, str], Any]
_LOOK_UP: ContextVar[LookUp | None] = ContextVar("look_up", default=None)


def use_cpu() -> None:
    """mmengine picks its device on import, and no variable hides Apple's GPU from it."""
    device_utils.DEVICE = "cpu"


def adapt_script(script: Any, runner: type[Runner], overrides: type) -> None:
    """mmseg's test script ignores ``runner_type``, and every script alters paths in options."""
    script.Runner, script.DictAction = runner, overrides


def take_over_loading(runner: Runner) -> bool:
    """Keep a plain Runner from loading ``load_from``, where it only warns of a mismatch.

    Returns:
        Whether it had still to load.
    """
    had_loaded, runner._has_loaded = runner._has_loaded, True
    return not had_loaded


@contextmanager
def reading_with_our_loader() -> Iterator[None]:
    """Give a toolbox's ``init_cfg`` our reader: mmengine's may run code, and knows no run."""
    usual = vars(CheckpointLoader)["load_checkpoint"]

    def load(cls: type, filename: Any, *args: Any, **kwargs: Any) -> Any:
        scheme = str(filename).rpartition("://")[0]
        if scheme in ("", "hf", "http", "https"):
            return read_checkpoint(filename)
        return usual.__func__(cls, filename, *args, **kwargs)  # one of its own, as open-mmlab://

    CheckpointLoader.load_checkpoint = classmethod(load)
    try:
        yield
    finally:
        CheckpointLoader.load_checkpoint = usual


class Uncopied:
    """Passes through mmengine's deep copy of a dataloader config as the data set itself."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self.dataset


def skip_batches(loader: DataLoader, count: int) -> None:
    """Have the next pass leave out its first batches, without loading them."""
    # DataLoader refuses this assignment, and a new loader would leave its holders with the old.
    vars(loader)["batch_sampler"] = _LateStart(loader.batch_sampler, count)


class _LateStart:
    def __init__(self, batches: Any, skipped: int) -> None:
        self._batches = batches
        self._skipped = skipped

    def __iter__(self) -> Iterator[Any]:
        skipped, self._skipped = self._skipped, 0
        yield from islice(self._batches, skipped, None)

    def __len__(self) -> int:
        return len(self._batches)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batches, name)


@contextmanager
def looking_up_with(look_up: LookUp) -> Iterator[None]:
    """Answer ``Registry.get`` in this context, which would import and return any dotted name."""
    _divert_look_ups()
    token = _LOOK_UP.set(look_up)
    try:
        yield
    finally:
        _LOOK_UP.reset(token)


@cache
def _divert_look_ups() -> None:
    usual = Registry.get
    Registry.get = lambda registry, key: (_LOOK_UP.get() or usual)(registry, key)


def overrides_of(cfg: Config) -> frozenset[str]:
    """Return the paths that ``--cfg-options`` or ``merge_from_dict`` has set in ``cfg``."""
    return vars(cfg).get(_OVERRIDES, frozenset())


def record_overrides() -> None:
    """Have a config note its overrides, outside its values.

    An override that restates a value leaves no other trace, yet must win over a linked variable.
    Every toolbox's script merges after ``custom_imports``, so this reaches them all.
    """
    merge = Config.merge_from_dict

    @wraps(merge)
    def merge_from_dict(cfg: Config, options: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        given = set(_paths(options))
        merge(cfg, options, *args, **kwargs)
        vars(cfg)[_OVERRIDES] = overrides_of(cfg) | given

    Config.merge_from_dict = merge_from_dict


def _paths(options: dict[str, Any], path: str = "") -> Iterator[str]:
    """A section with a ``type`` counts as a whole: it is usually a copy of another."""
    for key, value in options.items():
        if isinstance(value, dict) and "type" not in value:
            yield from _paths(value, joined(path, key))
        else:
            yield joined(path, key)
