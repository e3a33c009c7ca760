"""One pre-training step at 224 px: the reference, our ConvMAE, and MR-MAE with CLIP."""

from collections.abc import Sequence

import torch
import typer
from torch import Tensor, nn

from benchmarks.measure import Step, alternate, describe_machine, print_steps, random_images
from benchmarks.reference_convmae import ReferenceConvMAE
from mmext.kernels import fast_linears
from mmext_mrmae.core.arch import get_arch
from mmext_mrmae.core.clip_teacher import ClipTeacher
from mmext_mrmae.core.encoder import ConvViT
from mmext_mrmae.core.pretext import PretextTask
from mmext_mrmae.core.teacher import Teacher


def reference_step(arch: str, batch: int, size: int, device: str) -> Step:
    """Its matrix products run on the kernels that ours choose."""
    images, patches = random_images(batch, (size, size), device), (size // 16) ** 2
    model = ReferenceConvMAE(get_arch(arch), (size, size), _decoder(arch)).to(device)

    def loss() -> Tensor:
        visible = torch.rand(batch, patches, device=device).argsort()[:, : patches // 4]
        with fast_linears(images):
            return model(images, visible)[0]

    return Step(model, loss)


def our_step(
    arch: str, batch: int, size: int, device: str, teachers: Sequence[Teacher] = ()
) -> Step:
    images, encoder = random_images(batch, (size, size), device), ConvViT(arch, size)
    encoder.pos_embed.requires_grad_(False)
    task = PretextTask(encoder.arch, teachers, decoder=_decoder(arch))
    return Step(
        nn.ModuleDict(dict(encoder=encoder, task=task)).to(device),
        lambda: torch.stack([*task(encoder, images).losses.values()]).sum(),
    )


def _decoder(arch: str) -> dict[str, int]:
    """That of the shipped configs."""
    width, depth, heads = (64, 2, 2) if arch == "tiny" else (512, 8, 16)
    return dict(width=width, depth=depth, num_heads=heads)


def main(
    arch: str = "base",
    batch: int = 8,
    rounds: int = 7,
    bf16: bool = False,
    teacher: bool = True,
    device: str = "cpu",
) -> None:
    """Print the time and the saved activations of a forward and backward pass."""
    torch.manual_seed(0)
    sizes = arch, batch, 224, device
    steps = {"reference": reference_step(*sizes), "ConvMAE": our_step(*sizes)}
    if teacher:
        steps["MR-MAE with CLIP"] = our_step(*sizes, [ClipTeacher()])
    for step in steps.values():
        step.loss = torch.autocast(device, torch.bfloat16, enabled=bf16)(step.loss)
    print(f"{arch}, batch {batch}, {'bf16' if bf16 else 'fp32'}; {describe_machine(device)}\n")
    print_steps(steps, alternate(steps, rounds), batch)


if __name__ == "__main__":
    typer.run(main)
