"""The Mask R-CNN backbone's forward and backward pass, beside attention that is formed in full."""

import torch
import typer
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from benchmarks.measure import Step, describe_machine, in_fresh_process, peak_gb, random_images
from benchmarks.reference_convmae import ReferenceConvMAE
from mmext_mrmae.core.arch import Arch, get_arch
from mmext_mrmae.core.dense import DenseConvViT

WINDOW, GLOBAL_BLOCKS = 16, (0, 3, 6, 10)


class Materialised(nn.Module):
    """As the paper computes it. Each of the two biases is gathered once, for all its blocks."""

    def __init__(self, arch: Arch, size: int, with_cp: bool) -> None:
        super().__init__()
        self.net = ReferenceConvMAE(arch, (size, size), dict(width=4, depth=0, num_heads=1))
        self.sides = (size // 16, WINDOW)
        self.tables = nn.ParameterList(
            torch.zeros((2 * n - 1) ** 2, arch.num_heads) for n in self.sides
        )
        self.with_cp = with_cp

    def run(self, block: nn.Module, *args: Tensor) -> Tensor:
        return checkpoint(block, *args, use_reentrant=False) if self.with_cp else block(*args)

    def forward(self, x: Tensor) -> list[Tensor]:
        net, outputs, biases = self.net, [], []
        for embed, blocks in ((net.patch_embed1, net.blocks1), (net.patch_embed2, net.blocks2)):
            x = embed(x)
            for block in blocks:
                x = self.run(block, x, x.new_ones(()))
            outputs.append(x)
        x = net.patch_embed4(net.patch_embed3(x).flatten(2).mT) + net.pos_embed
        for side, table in zip(self.sides, self.tables, strict=True):
            cell = torch.arange(side * side, device=x.device)
            dy, dx = (axis[:, None] - axis + side - 1 for axis in (cell // side, cell % side))
            biases.append(table[dy * (2 * side - 1) + dx].permute(2, 0, 1).contiguous())
        count = self.sides[0] // WINDOW
        for i, block in enumerate(net.blocks3):
            if i in GLOBAL_BLOCKS:
                x = self.run(block, x, biases[0])
                continue
            windows = x.reshape(-1, count, WINDOW, count, WINDOW, x.shape[2]).transpose(2, 3)
            output = self.run(block, windows.reshape(-1, WINDOW**2, x.shape[2]), biases[1])
            x = output.view(windows.shape).transpose(2, 3).reshape(x.shape)
        return [*outputs, x]


def backbone_step(
    ours: bool, arch: str, batch: int, size: int, device: str, with_cp: bool = False
) -> Step:
    """A Mask R-CNN has no static step, so its backbone never gets a CUDA graph."""
    blocks = [i for i in GLOBAL_BLOCKS if i < get_arch(arch).depths[-1]]
    dense = dict(window_size=WINDOW, global_blocks=blocks, position_bias="shared")
    model = (
        DenseConvViT(arch, size, with_cp=with_cp, dense=dense)
        if ours
        else Materialised(get_arch(arch), size, with_cp)
    ).to(device)
    images = random_images(batch, (size, size), device)
    return Step(model, lambda: torch.stack([x.float().mean() for x in model(images)]).sum(), False)


def measure(ours: bool, with_cp: bool, size: int, device: str) -> tuple[float, float]:
    return backbone_step(ours, "base", 1, size, device, with_cp).seconds(), peak_gb(device)


def main(size: int = 1024, device: str = "cpu") -> None:
    """Print the time and peak memory of one pass of Base on one image, each in a new process."""
    print(f"{size} px; {describe_machine(device)}\n")
    print("| with_cp | Materialised | Ours | Memory |\n|---|---|---|---|")
    for with_cp in (False, True):
        rows = [in_fresh_process(measure, ours, with_cp, size, device) for ours in (False, True)]
        cells = " | ".join(f"{time:.1f} s, {peak:.2f} GB" for time, peak in rows)
        print(f"| {with_cp} | {cells} | {rows[1][1] / rows[0][1]:.2f}x |", flush=True)


if __name__ == "__main__":
    typer.run(main)
