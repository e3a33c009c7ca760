"""Several processes, which may have no GPU and may share no disk."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

from mmengine import Config
from mmengine.device import get_device
from mmengine.dist import (
    all_gather_object,
    broadcast_object_list,
    init_dist,
    is_distributed,
    is_main_process,
)
from torch import distributed

T = TypeVar("T")


def join_processes(cfg: Config) -> None:
    """Start the process group; by gloo on a CPU, where mmengine's launchers assume a GPU."""
    launcher, options = cfg.get("launcher", "none"), cfg.get("env_cfg", {}).get("dist_cfg", {})
    if launcher == "none" or is_distributed():
        return
    if launcher == "pytorch" and get_device() == "cpu":
        timeout = timedelta(seconds=options.get("timeout", 1800))
        distributed.init_process_group("gloo", timeout=timeout)
    else:
        init_dist(launcher, **options)


def from_first_rank(work: Callable[[], T]) -> T:
    """Run ``work`` in the first process, which has the run's files. All get its result or error."""
    result: list[Any] = [on_every_rank(lambda: work() if is_main_process() else None)]
    if is_distributed():
        received = list(result)
        broadcast_object_list(received)
        return result[0] if is_main_process() else received[0]
    return result[0]


def on_every_rank(work: Callable[[], T]) -> T:
    """Run ``work`` in each process. If one fails, all stop, where the others would wait for it."""
    if not is_distributed():
        return work()
    try:
        result = work()
    except Exception as error:
        all_gather_object(str(error) or repr(error))
        raise
    for rank, cause in enumerate(all_gather_object(None)):
        if cause is not None:
            raise ValueError(f"Process {rank} has failed: {cause}")
    return result


def collect_in_memory(evaluator: Any) -> None:
    """By default a metric collects the ranks' results through a folder that all must see."""
    for metric in evaluator.metrics:
        if getattr(metric, "collect_dir", None) is None:
            metric.collect_device = "gpu"  # mmengine's name for the process group, gloo's too
