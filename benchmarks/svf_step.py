"""SVF on the dilated ResNet-50's stages 2 to 4, beside the paper's three-layer form."""

from typing import Any

import torch
import typer
from torch import Tensor, nn

from benchmarks.measure import (
    Step,
    alternate,
    describe_machine,
    print_steps,
    random_images,
    ratio,
    seconds,
)
from benchmarks.three_layer_svf import to_three_layers
from mmext_svf import apply_svf
from mmext_svf.core.backbones import FewShotResNet


def _frozen(device: str, **sizes: Any) -> FewShotResNet:
    torch.manual_seed(0)
    return FewShotResNet(zero_init_last=False, **sizes).eval().requires_grad_(False).to(device)


def backbone_step(ours: bool, batch: int, size: int, device: str, **sizes: Any) -> Step:
    """Both forms run channels-last, on the kernels that this selects."""
    model, images = _frozen(device, **sizes), random_images(batch, (size, size), device)
    if ours:
        apply_svf(model, stages=(2, 3, 4))
    else:
        to_three_layers(nn.Sequential(model.layer2, model.layer3, model.layer4))
    return Step(model, lambda: model(images)[2].float().mean())


def main(size: int = 473, batch: int = 2, rounds: int = 5, device: str = "cpu") -> None:
    """Print the cost of a forward and backward pass through the backbone, and of inference."""
    paper, ours = (backbone_step(each, batch, size, device) for each in (False, True))
    plain, images = _frozen(device), torch.randn(batch, 3, size, size, device=device)

    def in_default_layout() -> Tensor:
        """As the authors run it. Our backbone's ``forward`` would make it channels-last."""
        return nn.Sequential(*paper.model.children())(images).mean()

    print(f"{size} px, batch {batch}; {describe_machine(device)}\n")
    steps = {
        "three layers, channels-last": paper,
        "three layers, the authors' layout": Step(paper.model, in_default_layout),
        "SVF": ours,
    }
    print_steps(steps, alternate(steps, rounds), batch)
    with torch.no_grad():
        pairs = [[seconds(m, images) for m in (ours.model, plain)] for _ in range(rounds + 1)]
    print(f"\nInference takes {ratio(*zip(*pairs[1:], strict=True))} the plain backbone's time.")


if __name__ == "__main__":
    typer.run(main)
