"""Timing and activation counting for training steps."""

import gc
import logging
import multiprocessing
import platform
import resource
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from statistics import median
from typing import Any

import torch
from torch import Tensor, nn

from mmext.compat import IS_RECENT_TORCH
from mmext.kernels import gpu_forms


@dataclass
class Step:
    """A model, and the forward pass that returns its loss.

    Attributes:
        is_static: Whether training would replay it as a CUDA graph.
    """

    model: nn.Module
    loss: Callable[[], Tensor]
    is_static: bool = True

    def seconds(self) -> float:
        """Time one forward and backward pass."""
        self.model.zero_grad()
        return seconds(lambda: self.loss().backward())

    def saved_bytes(self) -> int:
        """Count the memory that a forward pass keeps for backward, parameters aside."""
        sizes = {}

        def note(tensor: Tensor) -> Tensor:
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
            self.loss()
        for parameter in self.model.parameters():
            sizes.pop(parameter.untyped_storage().data_ptr(), None)
        return sum(sizes.values())


class Stopwatch:
    """Times steps that follow a warm-up, and waits for the device only before and after them.

    Attributes:
        ms: The mean time of a timed step.
        gb: The most memory held meanwhile.
    """

    def __init__(self, warm_up: int, timed: int, device: str) -> None:
        self._left, self._timed, self._device = warm_up + timed, timed, device
        self._start = self.ms = self.gb = 0.0

    def count_step(self) -> bool:
        """Call it after each step. It returns whether that was the last."""
        self._left -= 1
        if self._left == self._timed + 1 and self._device != "cpu":
            torch.cuda.empty_cache()  # a step ahead, which takes the memory back untimed
            torch.cuda.reset_peak_memory_stats()
        if self._left == self._timed:
            self._start = _now()
        elif not self._left:
            self.ms = 1000 * (_now() - self._start) / self._timed
            self.gb = held_gb(self._device)
        return not self._left


def held_gb(device: str) -> float:
    """As ``peak_gb``, but a GPU's count includes what torch has set aside, as for a CUDA graph."""
    return peak_gb() if device == "cpu" else torch.cuda.max_memory_reserved() / 1e9


@contextmanager
def measuring(device: str, small: bool) -> Iterator[dict[str, Any]]:
    """Yield a dict for a result, which then gets the ``acceleration`` and the ``warnings`` logged.

    Small runs on a CPU rehearse a GPU's: they take its forms, and trace without generating code.
    """
    result: dict[str, Any] = {}
    logger, log = logging.getLogger("mmext"), BufferingHandler(10**6)
    with ExitStack() as stack:
        if small and device == "cpu":
            stack.enter_context(gpu_forms())
            if IS_RECENT_TORCH:
                stack.enter_context(torch.compiler.set_stance(force_backend="aot_eager"))
        logger.addHandler(log)
        stack.callback(logger.removeHandler, log)
        logger.setLevel(logging.INFO)
        torch.manual_seed(0)
        torch.backends.cudnn.benchmark = True
        yield result
    lines = [(record.levelno, record.getMessage()) for record in log.buffer]
    starts = ("Acceleration", "No CUDA graph", "Not compiled")
    result["acceleration"] = " ".join(line for _, line in lines if line.startswith(starts))
    result["warnings"] = [line for level, line in lines if level >= logging.WARNING]
    gc.collect()
    if device != "cpu":
        torch.cuda.empty_cache()  # for the other processes


def random_images(count: int, size: Sequence[int], device: str) -> Tensor:
    """On a GPU they are channels-last, as the loader's are."""
    images = torch.randn(count, 3, *size, device=device)
    return images if device == "cpu" else images.contiguous(memory_format=torch.channels_last)


def seconds(function: Callable[..., object], *args: object) -> float:
    start = _now()
    function(*args)
    return _now() - start


def alternate(steps: Mapping[str, Step], rounds: int) -> dict[str, list[float]]:
    """Time the steps in turn, so that drift hits all alike. A first round warms up."""
    times = [{name: step.seconds() for name, step in steps.items()} for _ in range(rounds + 1)]
    return {name: [row[name] for row in times[1:]] for name in steps}


def ratio(numerators: Sequence[float], denominators: Sequence[float]) -> str:
    """The median and the range of the ratios of paired times."""
    ratios = [a / b for a, b in zip(numerators, denominators, strict=True)]
    return f"{median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})"


def print_steps(steps: Mapping[str, Step], times: Mapping[str, list[float]], batch: int) -> None:
    """Print a table of time and saved activations, relative to the first step's."""
    saved = {name: step.saved_bytes() / batch / 2**20 for name, step in steps.items()}
    baseline = next(iter(steps))
    print("| Step | Seconds | Speed-up (range) | Saved MiB per image | Share |")
    print("|---|---|---|---|---|")
    for name in steps:
        print(
            f"| {name} | {median(times[name]):.2f} "
            f"| {ratio(times[baseline], times[name])} "
            f"| {saved[name]:.0f} | {saved[name] / saved[baseline]:.2f}x |"
        )


def peak_gb(device: str = "cpu") -> float:
    """The most memory used so far: by the whole process, or by torch on a GPU."""
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return (resident if device == "cpu" else torch.cuda.max_memory_allocated()) / 1e9


def in_fresh_process(function: Callable[..., Any], *args: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def describe_machine(device: str) -> str:
    if device == "cpu":
        features = torch.backends.cpu.get_cpu_capability()
        hardware = f"{platform.machine()} CPU ({features}), {torch.get_num_threads()} threads"
    else:
        hardware = torch.cuda.get_device_name(device)
    return f"{hardware}, torch {torch.__version__}"


def _now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()
