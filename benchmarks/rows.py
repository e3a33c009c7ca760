"""What the table of ``python -m benchmarks --device cuda`` measures, one cell at a time."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from mmengine.model import BaseModel
from mmengine.optim import OptimWrapper
from torch import Tensor

from benchmarks import detection_step, mrmae_step, spcl_step, svf_step
from benchmarks.families import FAMILIES, ITERATIONS, SMALL_RESNET, build_runner, run_steps
from benchmarks.generated import Inputs
from benchmarks.jobs import Result
from benchmarks.measure import Step, Stopwatch, held_gb, measuring
from benchmarks.spcl_scale import pseudo_label_seconds
from mmext.engine.acceleration import Acceleration
from mmext.engine.accelerator import PATIENCE, Accelerator
from mmext.engine.amp import Bf16OptimWrapper


def _convmae(ours: bool, small: bool, device: str) -> Step:
    sizes = ("tiny", 2, 64) if small else ("base", 128, 224)
    return (mrmae_step.our_step if ours else mrmae_step.reference_step)(*sizes, device)


def _spcl(ours: bool, small: bool, device: str) -> Step:
    """The reference alone: ours is a whole iteration."""
    sizes = ("resnet18", 4, (32, 16), 40) if small else ("resnet50", 64, (256, 128), 12_936)
    return spcl_step.reference_step(*sizes, device)


def _svf_backbone(ours: bool, small: bool, device: str) -> Step:
    if small:
        return svf_step.backbone_step(ours, 2, 33, device, **SMALL_RESNET)
    return svf_step.backbone_step(ours, 16, 473, device)


def _detection(ours: bool, small: bool, device: str) -> Step:
    sizes = ("tiny", 1, 256) if small else ("base", 2, 1024)
    return detection_step.backbone_step(ours, *sizes, device)


_STEPS = dict(convmae=_convmae, spcl=_spcl, svf_backbone=_svf_backbone, detection=_detection)


class _Bare(BaseModel):
    """A step on fixed images as a model, so that references get the acceleration that ours do."""

    def __init__(self, step: Step) -> None:
        super().__init__()
        self.network, self._loss = step.model, step.loss

    def forward(self, inputs: Any, data_samples: Any = None, mode: str = "loss") -> Any:
        return self.step_losses()

    def step_inputs(self, inputs: Any, data_samples: Any) -> dict[str, Tensor]:
        return {}

    def step_losses(self) -> dict[str, Tensor]:
        return dict(loss_all=self._loss())


def _bare_steps(step: Step, accelerated: bool, device: str, stopwatch: Stopwatch) -> None:
    model = _Bare(step)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=1e-6)
    wrapper = (OptimWrapper if device == "cpu" else Bf16OptimWrapper)(optimizer=optimizer)
    settings = Acceleration(compile="auto", fused="auto", graph=step.is_static, tf32="auto")
    accelerator = Accelerator(model, optimizer, settings, 10**9) if accelerated else None
    is_done = False
    while not is_done:
        with accelerator.step() if accelerator else nullcontext():
            model.train_step(dict(inputs=()), wrapper)
        is_done = stopwatch.count_step()


def cell(
    row: str, ours: bool, accelerated: bool, timed: bool, folder: Path, small: bool, device: str
) -> Result:
    """Measure one cell of the table. Unless ``timed``, only fill the compiler's caches."""
    if row == "pseudo_labels":
        sizes = (1000, 64) if small else (100_000 if timed else 1000, 2048)
        with measuring(device, small) as result:
            seconds = pseudo_label_seconds(device, *sizes)
            result.update(ms=1000 * seconds["all"], seconds=seconds, gb=held_gb(device))
        return result
    is_iteration = ours and row in ITERATIONS
    # A loader's workers get ahead while the first step compiles, and must have fallen back.
    counts = (1, 1) if small or not timed else (15, 40) if is_iteration else (3, 12)
    stopwatch = Stopwatch(*counts, device)
    with measuring(device, small) as result:
        if is_iteration:
            inputs = Inputs(folder, small)
            options = dict(accelerate=accelerated, mixed_precision=device != "cpu")
            run_steps(build_runner(ITERATIONS[row](inputs), inputs, options), stopwatch)
        else:
            _bare_steps(_STEPS[row](ours, small, device), accelerated, device, stopwatch)
        result.update(ms=stopwatch.ms, gb=stopwatch.gb)
    return result


def agreement(family: str, folder: Path, small: bool, device: str) -> Result:
    """Train a family's config with and without acceleration, and compare the steps' losses.

    The sharper test is the run's own self-check, which must have refused nothing.
    """
    inputs, losses = Inputs(folder, small), []
    for accelerated in (False, True):
        with measuring(device, small) as result:
            options = dict(accelerate=accelerated, mixed_precision=device != "cpu")
            runner = build_runner(FAMILIES[family](inputs), inputs, options)
            # A toolbox's model is accelerated only once its shapes have proved steady.
            steps = 3 if hasattr(runner.model, "step_losses") else PATIENCE + 5
            losses.append(torch.tensor(run_steps(runner, Stopwatch(1, steps, device))))
            del runner
    gap = ((losses[1] - losses[0]).abs().sum() / losses[0].abs().sum()).item()
    agrees = gap <= (0.02 if device == "cpu" else 0.1) and not result["warnings"]
    return dict(result, gap=gap, agrees=agrees, losses=[each.tolist() for each in losses])
