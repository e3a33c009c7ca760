"""Where a whole training iteration's time goes, through the Runner, on generated images."""

import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import typer
from mmengine import Config
from mmengine.device import get_device
from mmengine.hooks import Hook
from torch.profiler import profile

from benchmarks.measure import describe_machine, measuring
from mmext.engine.runner import MMExtRunner
from mmext.io.shipped import find_config
from mmext_app.demo.people import write_market_layout
from mmext_app.demo.scenes import write_masks
from mmext_app.demo.shapes import write_class_folders

CONFIGS = dict(
    mrmae="mrmae_convvit-tiny_1xb16-15e_folder",
    svf="svf_baseline_r50-in1k_1xb4-4e_own",
    spcl="spcl_r18_1xb32-15e_own",
)
WARM_UP, TIMED = 3, 12


class Breakdown(Hook):
    """Times loading, the step and the other hooks, and then profiles one more step."""

    priority = "HIGHEST"

    def __init__(self) -> None:
        self.starts: list[float] = []
        self.steps: list[float] = []
        self.loading: list[float] = []
        self.profile = profile()

    def before_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None) -> None:
        self.starts.append(time.perf_counter())
        if runner.iter == WARM_UP + TIMED:
            self.profile.start()

    def after_train_iter(self, runner: Any, *args: Any, **kwargs: Any) -> None:
        float(kwargs["outputs"]["loss"].detach())  # waits for a GPU
        self.steps.append(time.perf_counter() - self.starts[-1])
        self.loading.append(runner.message_hub.get_scalar("train/data_time").current())
        if runner.iter == WARM_UP + TIMED:
            self.profile.stop()


def write_data(method: str, root: Path) -> Path:
    if method == "spcl":
        write_market_layout(root, site=2, identities=40, views=3)
        return root / "bounding_box_train"
    if method == "svf":
        write_masks(root, train=128, val=24, height=200)
    else:
        write_class_folders(root, train=44, val=1, size=256)
    return root


def main(amp: bool = False, compile: bool = False, operators: int = 3, only: str = "") -> None:
    """Run each method's CPU config, on a GPU if there is one.

    Compare the table with and without --compile to see after how many steps compiling has paid.
    """
    print(
        f"{'bf16' if amp else 'fp32'}{', compiled' * compile}; {describe_machine(get_device())}\n"
    )
    print("| Method | First step, s | Iteration, ms | Loading | Step | Costliest operators |")
    print("|---|---|---|---|---|---|")
    for method, name in (each for each in CONFIGS.items() if only in each[0]):
        with TemporaryDirectory() as folder:
            cfg = Config.fromfile(find_config(name))
            cfg.update(work_dir=folder, log_level="ERROR", compile=compile)
            cfg.update(mixed_precision=amp)
            cfg.update(data_root=str(write_data(method, Path(folder, "data"))))
            cfg.update(val_dataloader=None, val_evaluator=None, val_cfg=None)
            cfg.train_cfg.max_epochs = 1
            if method == "spcl":
                cfg.train_dataloader.sampler.iterations = WARM_UP + TIMED + 1
            runner, watch = MMExtRunner.from_cfg(cfg), Breakdown()
            runner.register_hook(watch)
            with measuring(get_device(), small=False) as logged:
                runner.train()
        timed = range(WARM_UP, WARM_UP + TIMED)
        whole = median(watch.starts[i + 1] - watch.starts[i] for i in timed)
        loading, step = (median(part[i] for i in timed) for part in (watch.loading, watch.steps))
        costs = {e.key: e.self_cpu_time_total for e in watch.profile.key_averages()}
        costliest = ", ".join(
            f"{key.removeprefix('aten::')} {costs[key] / sum(costs.values()):.0%}"
            for key in sorted(costs, key=lambda key: -costs[key])[:operators]
        )
        shares = f"{loading / whole:.0%} | {step / whole:.0%}"
        times = f"{watch.steps[0]:.1f} | {1000 * whole:.0f}"
        print(f"| {method} | {times} | {shares} | {costliest} |", flush=True)
        for warning in logged["warnings"]:  # as when the compiler has failed
            print(warning, file=sys.stderr)


if __name__ == "__main__":
    typer.run(main)
