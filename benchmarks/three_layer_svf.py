"""SVF as the paper describes it: a conv by V, a scale by s and a 1x1 conv by U, then live BN."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class ThreeLayerConv(nn.Module):
    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        weight = conv.weight.detach()
        u, s, v = torch.linalg.svd(weight.flatten(1).double(), full_matrices=False)
        self.v = nn.Parameter(v.reshape(-1, *weight.shape[1:]).to(weight), requires_grad=False)
        self.s = nn.Parameter(s.view(1, -1, 1, 1).to(weight))
        self.u = nn.Parameter(u.contiguous()[..., None, None].to(weight), requires_grad=False)
        self.bias = conv.bias
        self.geometry = conv.stride, conv.padding, conv.dilation

    def forward(self, x: Tensor) -> Tensor:
        stride, padding, dilation = self.geometry
        z = F.conv2d(x, self.v, None, stride, padding, dilation)
        return F.conv2d(z * self.s, self.u, self.bias)


def to_three_layers(module: nn.Module) -> None:
    """Freeze ``module`` and replace each of its convs."""
    module.requires_grad_(False)
    for parent in list(module.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Conv2d):
                setattr(parent, name, ThreeLayerConv(child))
