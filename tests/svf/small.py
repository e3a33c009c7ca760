"""Overrides that make the few-shot configs quick, and small networks."""

import torch

OWN = "svf/own/svf_baseline_r50-in1k_1xb8-50e_own.py"
BAM = "svf/own/svf_bam_r50-psp_1xb8-50e_own.py"
PSPNET = "svf/own/pspnet_r50_1xb12-50e_own.py"
RESNET = dict(name="resnet50", layers=(1, 1, 1, 1), channels=(4, 4, 6, 8))


def quick(config, data_root, resnet_file, **more):
    backbone = dict(_delete_=True, type="FewShotResNet", pretrained=resnet_file, **RESNET)
    if "pspnet" in config:
        model = dict(backbone=backbone, decode_head=dict(in_channels=32, channels=8))
    else:
        head = dict(in_channels=(16, 24, 32), channels=8)
        model = dict(backbone=dict(backbone=backbone), decode_head=head)
    if "_bam_" in config:
        model["base_learner"] = dict(in_channels=32, channels=8)
    scored = {} if "pspnet" in config else {"test_dataloader.num_workers": 0}
    return {
        "data_root": str(data_root),
        "size": 33,
        "model": model,
        "train_dataloader.batch_size": 4,
        "train_dataloader.num_workers": 0,
        "train_cfg.max_epochs": 1,
        **dict.fromkeys(("val_dataloader", "val_evaluator", "val_cfg")),
        **scored,
        **more,
    }


def with_statistics(model):
    """Put ``model`` in eval mode, with BNs that are far from the identity."""
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            for tensor in (layer.running_mean, layer.bias):
                tensor.data.normal_(std=0.3)
            for tensor in (layer.running_var, layer.weight):
                tensor.data.uniform_(0.5, 2)
    return model.eval()
