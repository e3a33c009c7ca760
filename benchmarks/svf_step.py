"""SVF on the dilated ResNet-50's stages 2 to 4, beside the paper's three-layer form."""

import copy

import torch
import typer
from torch import Tensor, nn

from benchmarks.measure import Step, alternate, describe_machine, print_steps, ratio, seconds
from benchmarks.three_layer_svf import to_three_layers
from mmext_svf import apply_svf
from mmext_svf.core.backbones import FewShotResNet


def main(size: int = 473, batch: int = 2, rounds: int = 5, device: str = "cpu") -> None:
    """Print the cost of a forward and backward pass through the backbone, and of inference."""
    torch.manual_seed(0)
    plain = FewShotResNet(zero_init_last=False).eval().requires_grad_(False).to(device)
    images = torch.randn(batch, 3, size, size, device=device)
    ours = apply_svf(copy.deepcopy(plain), stages=(2, 3, 4))
    paper = copy.deepcopy(plain)
    to_three_layers(nn.Sequential(paper.layer2, paper.layer3, paper.layer4))

    def in_default_layout() -> Tensor:
        """As the authors run it. Our backbone's ``forward`` would make it channels-last."""
        return nn.Sequential(*paper.children())(images).mean()

    print(f"{size} px, batch {batch}; {describe_machine(device)}\n")
    steps = {
        "three layers": Step(paper, in_default_layout),
        "three layers, channels-last": Step(paper, lambda: paper(images)[2].mean()),
        "SVF": Step(ours, lambda: ours(images)[2].mean()),
    }
    print_steps(steps, alternate(steps, rounds), batch)
    with torch.no_grad():
        pairs = [[seconds(m, images) for m in (ours, plain)] for _ in range(rounds + 1)]
    print(f"\nInference takes {ratio(*zip(*pairs[1:], strict=True))} the plain backbone's time.")


if __name__ == "__main__":
    typer.run(main)
