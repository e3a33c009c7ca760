"""SpCL's bare training step as its paper describes it, with one update for each image."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.measure import Step, random_images
from mmext_spcl.core.network import ReIDResNet


class ReferenceSpCL(nn.Module):
    """A ResNet with plain BN against a hybrid memory, whose rows are in groups of 17."""

    memory: Tensor
    groups: Tensor

    def __init__(self, name: str, rows: int) -> None:
        super().__init__()
        self.backbone = ReIDResNet(name, pretrained=False)
        self.norm = nn.BatchNorm1d(width := self.backbone.channels[-1])
        self.count = rows // 17 + 1
        self.register_buffer("memory", F.normalize(torch.randn(rows, width)))
        self.register_buffer("groups", torch.arange(rows) // 17)

    def forward(self, images: Tensor, rows: Tensor) -> Tensor:
        features = F.normalize(self.norm(self.backbone(images)[-1].mean((2, 3))).float())
        scores = (features @ self.memory.clone().T).float() / 0.05
        sums = scores.new_zeros(len(scores), self.count).index_add(1, self.groups, scores)
        sizes = scores.new_zeros(self.count).index_add(0, self.groups, torch.ones_like(scores[0]))
        for feature, row in zip(features.detach(), rows[:, None], strict=True):
            self.memory[row] = F.normalize(0.2 * self.memory[row] + 0.8 * feature)
        return F.cross_entropy(sums / sizes.clamp(min=1), self.groups[rows])


def reference_step(name: str, batch: int, size: tuple[int, int], rows: int, device: str) -> Step:
    model = ReferenceSpCL(name, rows).to(device)
    images, drawn = random_images(batch, size, device), torch.randint(rows, (batch,), device=device)
    return Step(model, lambda: model(images, drawn))
