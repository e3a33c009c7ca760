"""One pre-training step at 224 px: the reference, our ConvMAE, and MR-MAE with CLIP."""

from collections.abc import Callable, Sequence

import torch
import typer
from torch import Tensor, nn

from benchmarks.measure import Step, alternate, describe_machine, print_steps
from benchmarks.reference_convmae import ReferenceConvMAE
from mmext_mrmae.core.arch import get_arch
from mmext_mrmae.core.clip_teacher import ClipTeacher
from mmext_mrmae.core.encoder import ConvViT
from mmext_mrmae.core.pretext import PretextTask
from mmext_mrmae.core.teacher import Teacher

DECODER = dict(width=512, depth=8, num_heads=16)


def build_steps(arch: str, batch: int, bf16: bool, teacher: bool, device: str) -> dict[str, Step]:
    torch.manual_seed(0)
    images = torch.randn(batch, 3, 224, 224, device=device)

    def step(model: nn.Module, loss: Callable[[], Tensor]) -> Step:
        autocast = torch.autocast(images.device.type, torch.bfloat16, enabled=bf16)
        return Step(model.to(device), autocast(loss))

    def reference() -> Step:
        model = ReferenceConvMAE(get_arch(arch), (224, 224), DECODER)
        return step(
            model,
            lambda: model(images, torch.rand(batch, 196, device=device).argsort()[:, :49])[0],
        )

    def ours(teachers: Sequence[Teacher]) -> Step:
        encoder = ConvViT(arch)
        encoder.pos_embed.requires_grad_(False)
        task = PretextTask(encoder.arch, teachers, decoder=DECODER)
        return step(
            nn.ModuleList([encoder, task]),
            lambda: torch.stack([*task(encoder, images).losses.values()]).sum(),
        )

    steps = {"reference": reference(), "ConvMAE": ours([])}
    if teacher:
        steps["MR-MAE with CLIP"] = ours([ClipTeacher()])
    return steps


def main(
    arch: str = "base",
    batch: int = 8,
    rounds: int = 7,
    bf16: bool = False,
    teacher: bool = True,
    device: str = "cpu",
) -> None:
    """Print the time and the saved activations of a forward and backward pass."""
    steps = build_steps(arch, batch, bf16, teacher, device)
    print(f"{arch}, batch {batch}, {'bf16' if bf16 else 'fp32'}; {describe_machine(device)}\n")
    print_steps(steps, alternate(steps, rounds), batch)


if __name__ == "__main__":
    typer.run(main)
