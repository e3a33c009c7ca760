"""Peak memory of one training step on a COCO-20i 5-shot episode at 641 px, with random weights."""

import torch
import typer
from mmengine import Config
from mmengine.structures import PixelData
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample

from benchmarks.measure import describe_machine, peak_gb, seconds
from mmext.io.shipped import CONFIGS


def main(head: str = "bam", episodes: int = 1, device: str = "cpu") -> None:
    """HEAD is baseline, pfenet or bam. On a CPU the peak is the whole process's."""
    origin = "psp" if head == "bam" else "in1k"
    cfg = Config.fromfile(
        CONFIGS / f"svf/coco20i/svf_{head}_r50-{origin}_1xb8-50e_coco20i-5shot.py"
    )
    model = MODELS.build({**cfg.model, "_scope_": "mmseg"}).to(device).train()
    plain = MODELS.build(cfg.model.backbone.backbone).state_dict()
    for backbone in filter(None, (model.backbone, model.base_backbone)):
        backbone.load_state_dict(plain)
    images = torch.randn(episodes, 6, 3, 641, 641, device=device)
    masks = (images[:, :, 0] > 0).byte()
    inputs = dict(query=images[:, 0], supports=images[:, 1:], support_masks=masks[:, 1:])
    samples = [
        SegDataSample(gt_sem_seg=PixelData(data=mask[:1]), metainfo=dict(base_label=1))
        for mask in masks
    ]
    time = seconds(lambda: model.parse_losses(model.loss(inputs, samples))[0].backward())
    print(describe_machine(device))
    print(f"{head}, {episodes} episodes: {peak_gb(device):.2f} GB, {time:.1f} s")


if __name__ == "__main__":
    typer.run(main)
