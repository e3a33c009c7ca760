"""One rank of a CPU run under torchrun. mmengine's launcher and wrapper assume CUDA."""

import os
import sys

os.environ["CUDA_VISIBLE_DEVICES"] = ""

import torch
from mmengine import Config
from mmengine.model import MMDistributedDataParallel

from mmext.engine import MMExtRunner


class GlooRunner(MMExtRunner):
    def wrap_model(self, model_wrapper_cfg, model):
        return MMDistributedDataParallel(module=model, broadcast_buffers=False)


if __name__ == "__main__":
    torch.distributed.init_process_group("gloo")
    cfg = Config.fromfile(sys.argv[1])
    cfg.launcher = "pytorch"
    runner = GlooRunner.from_cfg(cfg)
    torch.save(runner.train().module.state_dict(), f"{cfg.work_dir}/rank{runner.rank}.pth")
    torch.distributed.destroy_process_group()
