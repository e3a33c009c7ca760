"""Speeding up a plain model's training steps from outside, with whatever passes the self-check."""

import copy
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from mmengine.dist import all_gather_object, get_world_size
from torch import Tensor
from torch.utils._pytree import tree_map

from mmext.compat import IS_RECENT_TORCH, product_dtype
from mmext.engine.acceleration import Acceleration
from mmext.engine.compiling import Compiled, compile_seconds, regions, replaced
from mmext.engine.fusing import MergedSteps
from mmext.engine.graphs import RECORDERS, StepGraph
from mmext.engine.model_state import Contents, hook_tables
from mmext.engine.self_check import SelfCheck
from mmext.engine.static_steps import foreign_code, has_static_step, tensors_in, why_not_static
from mmext.messages import first_line

Batch = Mapping[str, Any]
"""The keyword arguments of a model's ``forward``."""

PATIENCE = 10
"""Steps that show whether a toolbox model's shapes vary, or that a graph has stopped fitting."""

# The share of a plain step's time that compiling saves: the least seen on an H100. A graph saves
# the launches anyway.
_SAVED_SHARE, _SAVED_SHARE_BESIDE_A_GRAPH = 0.25, 0.1
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Plan:
    """The means that a step uses."""

    tf32: bool = False
    channels_last: bool = False
    compiled: Compiled | None = None
    graph: StepGraph | None = None

    def names(self) -> list[str]:
        names = {
            "TF32": self.tf32,
            "channels-last": self.channels_last,
            f"{len(self.compiled or ())} compiled blocks": self.compiled,
            "a CUDA graph": self.graph,
        }
        return [name for name, is_used in names.items() if is_used]

    def applied(self) -> AbstractContextManager[Any]:
        """Return a context for a forward and backward pass. Scoring and clustering stay exact."""
        stack, matmul = ExitStack(), torch.backends.cuda.matmul
        if self.tf32 and not matmul.allow_tf32:
            matmul.allow_tf32 = True
            stack.callback(setattr, matmul, "allow_tf32", False)
        if self.compiled:
            stack.enter_context(self.compiled.installed())
        return stack

    def laid_out(self, batch: Batch) -> Batch:
        if not self.channels_last:
            return batch
        return {**batch, "inputs": tree_map(_with_channels_last, batch["inputs"])}


class Accelerator:
    """Stands in for a model's ``forward`` within ``step``. Outside it the model is untouched.

    It decides once, at the same step in every process, and all follow the same plan. A step that
    does not fit the plan, such as a short last batch, runs uncompiled and outside the graph.

    Args:
        model: A ``BaseModel``, without DDP's wrapper.
        steps: How many the run has left.
        rest: Keeps the loader's threads off the device for the rest of a step.

    Attributes:
        plan: What has passed the self-check.
    """

    def __init__(
        self,
        model: Any,
        optimizer: Any,
        settings: Acceleration,
        steps: int,
        rest: Callable[[], None] | None = None,
    ) -> None:
        self.plan = Plan()
        self._model, self._plain = model, model.forward
        self._stand_in = self._forward  # one object, or the model's structure would change
        self._settings, self._steps, self._rest = settings, steps, rest
        self._device = next(model.parameters()).device
        self._is_static = has_static_step(model)
        self._captures = settings.graph and self._device.type in RECORDERS
        is_merged = settings.fused and MergedSteps.suits(optimizer)
        self._merged = MergedSteps(optimizer) if is_merged else None
        self._undecided = 1 if self._is_static or settings.compile is True else PATIENCE
        self._shapes: list[list[torch.Size]] = []
        self._hooks = Contents([])
        self._replays, self._misses, self._allowed_misses = 0, 0, PATIENCE
        self._may_be_short = False
        self._within_step = ExitStack()

    @staticmethod
    def is_wanted(settings: Acceleration) -> bool:
        return replace(settings, feed=False) != Acceleration()

    @contextmanager
    def step(self, may_be_short: bool = False) -> Iterator[None]:
        """Return the context for one ``train_step``.

        Args:
            may_be_short: It is an epoch's last, whose shapes say nothing of the others'.
        """
        self._may_be_short = may_be_short
        with replaced(self._model, "forward", self._stand_in), self._within_step:
            yield

    def close(self) -> None:
        """Free the graph's memory, and leave the optimiser as it was."""
        self.plan = Plan()
        if self._merged:
            self._merged.remove()

    def _forward(self, *args: Any, **batch: Any) -> Any:
        if args or batch.get("mode") != "loss" or not torch.is_grad_enabled():
            return self._plain(*args, **batch)
        # A graph must hold every cast itself. Leaving autocast's context puts this back.
        if self._precision() != torch.float32:
            torch.set_autocast_cache_enabled(False)
        shapes = [tensor.shape for tensor in tensors_in(batch.get("inputs"))]
        if self._undecided and not self._may_be_short:
            self._shapes.append(shapes)
            self._undecided -= 1
            if not self._undecided:
                self._decide(batch)
        is_usual = shapes in self._shapes[-1:]
        if is_usual and self._misses == self._allowed_misses:
            self._capture_again(batch)
        plan = self.plan
        # Compiled code overlooks hooks that came after it.
        if self._hooks.have_changed() or not (is_usual or self._settings.compile is True):
            plan = replace(plan, compiled=None)
        if plan.graph and is_usual:
            if plan.graph.fits(packed := self._pack(plan, batch)):
                self._replays, self._misses = self._replays + 1, 0
                return plan.graph.losses(packed)
            self._misses += 1
            self._within_step.enter_context(plan.applied())
            return self._model.step_losses(**packed)
        self._within_step.enter_context(plan.applied())
        return self._plain(**plan.laid_out(batch))

    def _pack(self, plan: Plan, batch: Batch) -> dict[str, Any]:
        return self._model.step_inputs(plan.laid_out(batch)["inputs"], batch.get("data_samples"))

    def _precision(self) -> torch.dtype:
        return product_dtype(next(self._model.parameters()))

    def _capture_again(self, batch: Batch) -> None:
        # A model that keeps changing must not spend its time on captures.
        has_paid = self._replays >= PATIENCE * self._allowed_misses
        self._allowed_misses = PATIENCE if has_paid else 2 * self._allowed_misses
        self._replays = self._misses = 0
        _logger.info("The model has changed, so its step is captured again.")
        self.plan = replace(self.plan, graph=None)
        if check := self._self_check(batch):
            self._add_graph(check, batch)

    def _decide(self, batch: Batch) -> None:
        settings = self._settings
        shapes_vary = any(
            all_gather_object(self._shapes.count(self._shapes[0]) < len(self._shapes))
        )
        if shapes_vary and torch.backends.cudnn.benchmark:
            torch.backends.cudnn.benchmark = False
            _logger.info("cudnn_benchmark is now off, since the images' shapes vary.")
        tf32 = settings.tf32 and self._device.type == "cuda"
        # mmcv's ops misread channels-last maps, so only our own models get them unasked.
        lays_out = settings.channels_last is True or (settings.channels_last and self._is_static)
        if (tf32 or lays_out or settings.compile or self._captures) and (
            check := self._self_check(batch)
        ):
            if tf32:
                self._try("TF32", lambda: replace(self.plan, tf32=True), check, batch)
            if lays_out:
                self._try(
                    "channels-last", lambda: replace(self.plan, channels_last=True), check, batch
                )
            if settings.compile:
                self._add_compiled(check, batch, shapes_vary)
            if self._captures:
                self._add_graph(check, batch)
        elif settings.compile is True:  # as mmengine's option, it holds without a check too
            self.plan = Plan(compiled=Compiled(self._regions(), settings.compile_options))
        self._hooks = Contents(hook_tables(self._model))
        names = [*self.plan.names(), *([str(self._merged)] if self._merged else [])]
        _logger.info(f"Acceleration: {', '.join(names) or 'none'}.")

    def _self_check(self, batch: Batch) -> SelfCheck | None:
        if self._rest:
            self._rest()
        # TF32 has the mantissa of fp16. In fp32, the errors of a sum's terms add up.
        least = 2**-10 if self._device.type == "cuda" else 2**-18
        rounding = max(torch.finfo(self._precision()).eps / 2, least)
        check = reason = None
        try:
            check = SelfCheck(self._model, lambda: self._plain(**_copied(batch)), rounding)
        except Exception as error:  # if the plain step is at fault, it is about to say so itself
            reason = first_line(error)
        if reason := _in_any_process(reason):
            _logger.warning(f"The self-check cannot use the plain step: {reason}")
            return None
        return check

    def _regions(self) -> list[Any]:
        backbone = getattr(self._model, "backbone", self._model)
        # A toolbox's heads may get another number of boxes in every step.
        is_whole = self._is_static or self._settings.compile is True
        return regions(self._model if is_whole else backbone) or [(backbone, "forward")]

    def _add_compiled(self, check: SelfCheck, batch: Batch, shapes_vary: bool) -> None:
        parts, reason = self._regions(), None
        is_captured = self._captures and not self._why_no_graph()
        share = _SAVED_SHARE_BESIDE_A_GRAPH if is_captured else _SAVED_SHARE
        cost, saving = compile_seconds(parts), share * check.seconds * self._steps
        if shapes_vary:
            reason = "the images' shapes vary"
        elif not IS_RECENT_TORCH:
            reason = f"torch {torch.__version__} has an early compiler"
        elif saving < cost:
            reason = f"it would take about {cost:.0f} s and save {saving:.0f} s in this run"
        if self._settings.compile == "auto" and (reason := _in_any_process(reason)):
            _logger.info(f"Not compiled: {reason}. compile=True compiles anyway.")
            return
        _logger.info(
            f"Compiling {len(parts)} blocks. The first time, that takes about {cost:.0f} s."
        )
        compiled = Compiled(parts, self._settings.compile_options)
        self._try("compiled blocks", lambda: replace(self.plan, compiled=compiled), check, batch)

    def _add_graph(self, check: SelfCheck, batch: Batch) -> None:
        if reason := self._why_no_graph():
            _logger.info(f"No CUDA graph: {reason}.")
            return

        def with_graph() -> Plan:
            packed = self._pack(self.plan, batch)
            if reason := why_not_static(self._model, packed):
                raise ValueError(reason)
            with self.plan.applied():
                return replace(self.plan, graph=StepGraph(self._model, packed))

        self._try("a CUDA graph", with_graph, check, batch)
        if self.plan.graph:
            self.plan.graph.watch_model()

    def _why_no_graph(self) -> str | None:
        if not self._is_static:
            return "this model has no static step"
        if get_world_size() > 1:
            return "the run has several processes"
        if self._precision() == torch.float16:
            return "fp16 scales its loss from step to step"
        if (
            self.plan.compiled
            and self._settings.compile_options.get("mode", "default") != "default"
        ):
            return "the compiler's mode may capture graphs of its own"
        if self._settings.graph is True:
            return None
        if not getattr(self._model, "launch_bound", True):
            return "this model's kernels are large enough without one"
        if name := foreign_code(self._model):
            return (
                f"a replay would not run the Python in {name}. If that does the same in every "
                "step, set accelerate.graph=True"
            )
        return None

    def _try(self, name: str, make: Callable[[], Plan], check: SelfCheck, batch: Batch) -> None:
        """Take up the plan that ``make`` returns if it gives the plain step's results."""
        try:
            with check.undone():
                plan = make()
            reason = self._difference(plan, check, batch)
        except Exception as error:  # whatever it is, the plain step is known to work
            reason = first_line(error)
        if reason := _in_any_process(reason):
            _logger.warning(f"Training goes on without {name}: {reason}")
        else:
            self.plan = plan

    def _difference(self, plan: Plan, check: SelfCheck, batch: Batch) -> str | None:
        def losses() -> Any:
            if plan.graph:
                return plan.graph.losses(self._pack(plan, batch))
            return self._plain(**plan.laid_out(_copied(batch)))

        with check.undone(), plan.applied():
            reason = check.difference(losses)
        return "the compiler has failed" if plan.compiled and plan.compiled.has_failed else reason


def _copied(batch: Batch) -> Batch:
    """A toolbox's model may write to its inputs and data samples."""
    return copy.deepcopy(batch)


def _with_channels_last(value: Any) -> Any:
    is_image = isinstance(value, Tensor) and value.ndim == 4 and value.is_floating_point()
    return value.contiguous(memory_format=torch.channels_last) if is_image else value


def _in_any_process(reason: str | None) -> str | None:
    return next(filter(None, all_gather_object(reason)), None)
