"""What a run is, in words, for the screen and for its report."""

from pathlib import Path
from typing import Any

from mmengine.device import get_device

from mmext.config.sections import sections
from mmext.engine.history import counts_epochs
from mmext.engine.record import total_batch
from mmext.io.checkpoints import find_checkpoint


def training_facts(runner: Any) -> dict[str, str]:
    """Describe the data, the starting weights and the length of a run that trains."""
    loader = runner.train_dataloader
    length = _counted(runner.max_iters, "step")
    if counts_epochs(runner):
        length = f"{_counted(runner.max_epochs, 'epoch')} of {_counted(len(loader), 'step')}"
    batch = total_batch(runner.cfg, loader, runner.world_size)
    return {
        "Data": _data(runner.cfg.train_dataloader, loader, "training"),
        "Weights": _weights(runner),
        "Training": f"{length}, batch size {batch}, on {_devices(runner)}",
    }


def testing_facts(runner: Any) -> dict[str, str]:
    return {
        "Data": _data(runner.cfg.test_dataloader, runner.test_dataloader, "test"),
        "Weights": _weights(runner),
        "Device": _devices(runner),
    }


def data_root(loader: Any) -> str | None:
    """Return the folder or file that a dataloader's config reads, if it names one."""
    return next((str(s["data_root"]) for s in sections(loader) if s.get("data_root")), None)


def _data(settings: Any, loader: Any, use: str) -> str:
    parts = [data_root(settings), _counted(len(loader.dataset), f"{use} sample")]
    return ", ".join(filter(None, parts))


def _weights(runner: Any) -> str:
    if source := runner.start.source:
        file = find_checkpoint(source) if Path(source).is_dir() else source
        return f"resuming {file}" if runner.start.resumes else str(file)
    for section in sections(runner.cfg.model.get("backbone")):
        if isinstance(pretrained := section.get("pretrained", True), str):
            return pretrained
        if origin := section.get("checkpoint") or (pretrained and section.get("name")):
            return str(origin)
    return "random"


def _devices(runner: Any) -> str:
    device = get_device()
    return f"{device} in {runner.world_size} processes" if runner.distributed else device


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
