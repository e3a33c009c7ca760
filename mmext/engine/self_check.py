"""Trying a faster form of a training step against the plain one, without leaving a trace."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from mmext.engine.model_state import Snapshot, all_tensors

Losses = Callable[[], Mapping[str, Any]]

_LOSS_SCALE = 256  # keeps fp16's small gradients from vanishing
# A tensor may be off by this many times its rounding noise, this share of its own norm, and this
# share of the norm of all tensors of its kind.
_NOISES, _OWN_SHARE, _COMMON_SHARE = 4, 0.02, 0.001


def gradients(model: Any, losses: Mapping[str, Any], scale: float = 1) -> dict[str, Tensor]:
    """Differentiate the total loss without touching ``.grad``, and so without waking DDP."""
    trainable = {name: p for name, p in model.named_parameters() if p.requires_grad}
    total = model.parse_losses(losses)[0]
    with torch.autocast(total.device.type, enabled=False):
        found = torch.autograd.grad(total * scale, [*trainable.values()], allow_unused=True)
    return {name: grad for name, grad in zip(trainable, found, strict=True) if grad is not None}


@dataclass
class _Outcome:
    kinds: dict[str, dict[str, Tensor]]
    seconds: float


class SelfCheck:
    """Compares the losses, the gradients and the changes to buffers on one batch.

    Rounding alone can move a gradient by a tenth in bf16, or choose other patches or boxes. So the
    plain step runs a second time, with its weights off by about one rounding error, to show how
    much each tensor may differ.

    Args:
        plain: Returns the plain step's losses.
        rounding: The relative rounding error of the least exact arithmetic in use.

    Attributes:
        seconds: How long the plain step's forward and backward pass takes.
    """

    def __init__(self, model: Any, plain: Losses, rounding: float) -> None:
        self._model = model
        self._device = next(model.parameters()).device
        self._snapshot = Snapshot(model, self._device)
        with self.undone():
            self._expected = self._run(plain).kinds
        with self.undone():
            self._jitter(rounding)
            jittered = self._run(plain)
        self.seconds = jittered.seconds
        self._allowed = {
            kind: _tolerances(tensors, jittered.kinds[kind])
            for kind, tensors in self._expected.items()
        }

    @contextmanager
    def undone(self) -> Iterator[None]:
        """Return a context after which the model and the random generators are as at first."""
        try:
            yield
        finally:
            self._snapshot.restore()
            torch.clear_autocast_cache()

    def difference(self, fast: Losses) -> str | None:
        """Name the first result of ``fast`` that rounding does not explain, if there is one.

        It runs the step, so call it within ``undone``.
        """
        found = self._run(fast).kinds
        for kind, expected in self._expected.items():
            allowed, floor = self._allowed[kind]
            for name, distance in _distances(expected, found[kind]).items():
                if not distance <= (limit := allowed.get(name, 0) + floor):
                    return (
                        f"{kind} {name} is {distance:.3g} from the plain step's, where rounding "
                        f"explains {limit:.3g}"
                    )
        return None

    @torch.no_grad()
    def _jitter(self, rounding: float) -> None:
        generator = torch.Generator(self._device).manual_seed(0)
        # A teacher's too: its rounding decides which patches the student sees.
        for tensor in all_tensors(self._model):
            if isinstance(tensor, nn.Parameter) and tensor.is_floating_point():
                noise = torch.rand(tensor.shape, generator=generator, device=self._device)
                tensor.mul_(1 + rounding * (2 * noise - 1))

    def _run(self, step: Losses) -> _Outcome:
        start = self._now()
        losses = step()
        scaled = gradients(self._model, losses, _LOSS_SCALE)
        seconds = self._now() - start
        logged = self._model.parse_losses(losses)[1]
        kinds = {
            "the value of": {name: v.detach() for name, v in logged.items() if "loss" in name},
            "the gradient of": {name: grad / _LOSS_SCALE for name, grad in scaled.items()},
            "the update of": self._snapshot.buffer_changes(),
        }
        return _Outcome(kinds, seconds)

    def _now(self) -> float:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        return time.perf_counter()


def _distances(first: dict[str, Tensor], second: dict[str, Tensor]) -> dict[str, float]:
    """A tensor that one of them lacks counts as zero."""
    differences = ((name, first.get(name, 0) - second.get(name, 0)) for name in first | second)
    return {name: torch.as_tensor(value).float().norm().item() for name, value in differences}


def _tolerances(
    expected: dict[str, Tensor], jittered: dict[str, Tensor]
) -> tuple[dict[str, float], float]:
    """Return how far each tensor may be off, and what all may be off by on top of that."""
    norms, noises = _distances(expected, {}), _distances(expected, jittered)
    total, total_noise = (sum(v * v for v in part.values()) ** 0.5 for part in (norms, noises))
    if not total + total_noise < float("inf"):
        raise FloatingPointError("its results are not finite")
    # One sample says little about a small tensor's noise, so the average share is its least.
    share = total_noise / total if total else 0
    allowed = {
        name: _NOISES * max(noise, share * norms.get(name, 0)) + _OWN_SHARE * norms.get(name, 0)
        for name, noise in noises.items()
    }
    return allowed, _COMMON_SHARE * total
