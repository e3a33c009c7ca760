"""Replaying a static step's forward and backward pass as one CUDA graph.

The optimiser stays outside. Fused, it is only a few kernels, and so schedulers, clipping,
accumulation and averaging act as they always do.
"""

import gc
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from mmext.engine.model_state import Structure
from mmext.engine.self_check import gradients

Work = Callable[[], None]

_WARM_UP_STEPS = 3
_ROOM = 2.5  # a graph keeps its memory, and validation or a short batch needs as much again


def record_on_cuda(work: Work) -> Work:
    """Return what launches the kernels of ``work`` again, on the same memory.

    Raises:
        MemoryError: If too little memory would remain beside the graph's.
    """
    gc.collect()  # what is left of an earlier backward pass would tie this one to its stream
    stream, main = torch.cuda.Stream(), torch.cuda.current_stream()
    stream.wait_stream(main)
    # This context also puts the stream back after a failed capture, which torch's does not.
    with torch.cuda.stream(stream):
        try:
            torch.cuda.empty_cache()  # another stream cannot reuse the cached blocks
            for _ in range(_WARM_UP_STEPS):
                torch.cuda.reset_peak_memory_stats()  # the last has no search for kernels in it
                work()
            _check_room()
            return _capture(work, stream).replay
        finally:
            main.wait_stream(stream)


def _check_room() -> None:
    held = torch.cuda.memory_allocated()
    needed = torch.cuda.max_memory_allocated() - held
    available = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - held
    if _ROOM * needed > available:
        raise MemoryError(f"a step takes {needed / 1e9:.1f} of {available / 1e9:.1f} free GB")


def _capture(work: Work, stream: torch.cuda.Stream) -> torch.cuda.CUDAGraph:
    graph, pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
    # The loader's threads go on pinning memory and decoding images meanwhile.
    options: dict[str, Any] = dict(stream=stream, capture_error_mode="thread_local")
    try:
        with torch.cuda.graph(graph, pool, **options):
            work()
    except Exception as error:
        # torch leaves its allocator and its generator capturing. A capture that ends frees the
        # generator.
        with suppress(AttributeError, RuntimeError):
            torch._C._cuda_endAllocateToPool(stream.device_index, pool)
        with torch.cuda.graph(torch.cuda.CUDAGraph(), **options):
            torch.zeros(1, device=stream.device)
        raise error.__context__ or error from None  # the end of the capture only fails in turn
    return graph


RECORDERS: dict[str, Callable[[Work], Work]] = {"cuda": record_on_cuda}
"""How each type of device records work for replay."""


class StepGraph:
    """A recording of ``model.step_losses`` and its gradients. Making it changes the buffers.

    Args:
        packed: What ``model.step_inputs`` gave for a batch.
    """

    def __init__(self, model: Any, packed: Mapping[str, Any]) -> None:
        self._model = model
        self._key = _key(packed)
        self._inputs = {k: v.clone() if isinstance(v, Tensor) else v for k, v in packed.items()}
        self._losses: dict[str, Tensor] = {}
        self._parameters: list[Tensor] = []
        self._gradients: list[Tensor] = []
        self._structure: Structure | None = None
        self._replay = RECORDERS[next(model.parameters()).device.type](self._step)

    def _step(self) -> None:
        self._losses, self._gradients = {}, []
        losses = self._model.step_losses(**self._inputs)
        found = gradients(self._model, losses)
        self._losses = {name: value.detach().mean() for name, value in losses.items()}
        self._parameters = [self._model.get_parameter(name) for name in found]
        # In another layout than its parameter's, autograd would copy each one outside the graph.
        self._gradients = [
            grad if grad.stride() == p.stride() else torch.empty_like(p).copy_(grad)
            for p, grad in zip(self._parameters, found.values(), strict=True)
        ]

    def watch_model(self) -> None:
        """From now on, any change to the model's ``Structure`` ends this graph's use."""
        self._structure = Structure(self._model)

    def fits(self, packed: Mapping[str, Any]) -> bool:
        """Whether a replay would compute what ``step_losses`` does."""
        is_same = self._structure is not None and not self._structure.has_changed()
        return is_same and _key(packed) == self._key

    def losses(self, packed: Mapping[str, Any]) -> dict[str, Tensor]:
        """Replay the step. A backward pass from the sum of the losses hands out its gradients."""
        for name, value in packed.items():
            if isinstance(value, Tensor):
                self._inputs[name].copy_(value)
        self._replay()
        losses = {name: value.clone() for name, value in self._losses.items()}
        first = next(name for name in losses if "loss" in name)
        losses[first] = _WithGradients.apply(losses[first], self._gradients, *self._parameters)
        return losses


def _key(packed: Mapping[str, Any]) -> dict[str, Any]:
    return {k: (v.shape, v.dtype) if isinstance(v, Tensor) else v for k, v in packed.items()}


class _WithGradients(torch.autograd.Function):
    """Gives a loss the gradients that a replay has found, scaled as accumulation asks."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, gradients: list[Tensor], *parameters: Tensor) -> Tensor:
        ctx.gradients = gradients
        return loss.clone()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        # New tensors, since the next replay overwrites these.
        return None, None, *torch._foreach_mul(ctx.gradients, scale.float())
