"""Trains and tests configs with one global batch, alone or as one rank under torchrun."""

import os
import sys
from pathlib import Path

import torch

from mmext.engine.wrapping import bare_model
from tests.helpers import load_config, make_runner


def train_and_test(config, work_dir, processes=1):
    """Return the weights after training, and their scores."""
    cfg = load_config(config)
    share = cfg.train_dataloader.batch_size // (1 if cfg.model.type == "SpCL" else processes)
    options = {
        "launcher": "pytorch" if processes > 1 else "none",
        "train_dataloader.batch_size": share,
        # Adam would turn rounding errors in tiny gradients into whole steps.
        "optim_wrapper.optimizer": dict(_delete_=True, type="SGD", lr=0.01, weight_decay=0),
    }
    runner = make_runner(config, work_dir, options)
    for module in runner.model.modules():
        if isinstance(module, torch.nn.Dropout2d):  # each rank draws its own
            module.p = 0
    runner.train()
    state = {key: value.cpu() for key, value in bare_model(runner).state_dict().items()}
    return state, runner.test()


if __name__ == "__main__":
    for name in sys.argv[2:]:
        folder = Path(sys.argv[1], Path(name).stem)
        state, scores = train_and_test(name, folder, int(os.environ["WORLD_SIZE"]))
        scores = {key: float(value) for key, value in scores.items()}
        torch.save([state, scores], folder / f"rank{os.environ['RANK']}.pt")
    torch.distributed.destroy_process_group()
