"""What is left of SpCL after training, under the keys of its checkpoints."""

from torch import Tensor, nn

from mmext_spcl.core.norms import group_batch_norms, is_source, source_domain


class Embedder(nn.Module):
    """Turns normalised images into unit features; see ``SpCL`` for the arguments."""

    def __init__(
        self,
        backbone: nn.Module,
        neck: nn.Module,
        bn_group_size: int = 16,
        domain_bn: bool = False,
        test_domain: str = "target",
    ) -> None:
        super().__init__()
        self.backbone, self.neck, self.as_source = backbone, neck, is_source(test_domain)
        group_batch_norms(self, bn_group_size, domain_bn)

    def forward(self, images: Tensor) -> Tensor:
        with source_domain(self.as_source):
            return self.neck(self.backbone(images))
