"""The tiny runs in ``release.zip``: a shipped config and its overrides, for relative paths."""

import torch

CLIP = dict(
    embed_dim=4,
    vision_cfg=dict(image_size=32, patch_size=16, width=8, head_width=4, layers=1),
    text_cfg=dict(context_length=2, vocab_size=4, width=4, heads=1, layers=1),
)
RESNET = dict(name="resnet50", layers=(1, 1, 1, 1), channels=(2, 2, 2, 2))
_CONVMAE = dict(arch=dict(widths=(4, 4, 8), depths=(1, 1, 3), num_heads=2, _delete_=True))
_COMMON = {
    "train_cfg.max_epochs": 2,
    "log_level": "ERROR",
    **{f"{split}_dataloader.num_workers": 0 for split in ("train", "test")},
    **dict.fromkeys(("val_dataloader", "val_evaluator", "val_cfg")),
}
_SMALL_CROPS = {
    f"{dataset}.{pipeline}.1.scale": (16, 32)
    for dataset, pipeline in (
        ("train_dataloader.dataset", "pipeline"),
        ("train_dataloader.dataset", "memory_pipeline"),
        ("test_dataloader.dataset", "pipeline"),
    )
}

RUNS = {
    "mrmae": (
        "mrmae/folder/mrmae_convvit-tiny_1xb16-15e_folder.py",
        {
            **_COMMON,
            "data_root": "photos",
            "model.backbone": _CONVMAE,
            "model.decoder": dict(width=8, depth=1, num_heads=2),
            "model.teachers.clip": dict(checkpoint="clip.pt", model_kwargs=CLIP),
            "train_dataloader.batch_size": 8,
        },
    ),
    "classifier": (
        "mrmae/folder/convvit-tiny_1xb32-30e_folder.py",
        {
            **_COMMON,
            "data_root": "photos",
            "checkpoint": None,
            "model.backbone": dict(_CONVMAE, drop_path_rate=0.0),
            "model.neck.in_channels": 8,
            "model.head.in_channels": 8,
            "custom_hooks": [dict(type="ClassNamesGuard"), dict(type="EMAHook", momentum=0.3)],
            "train_dataloader.batch_size": 8,
        },
    ),
    "svf": (
        "svf/own/svf_baseline_r50-in1k_1xb8-50e_own.py",
        {
            **_COMMON,
            "data_root": "labelled",
            "num_folds": 2,
            "size": 33,
            "model.backbone.backbone": dict(RESNET, pretrained="resnet.pth"),
            "model.decode_head": dict(in_channels=(8, 8, 8), channels=4),
            "train_dataloader.batch_size": 2,
        },
    ),
    "spcl": (
        "spcl/own/spcl_r50_1xb64-50e_own.py",
        {
            **_COMMON,
            **_SMALL_CROPS,
            "data_root": "crops",
            "model.backbone": dict(
                _delete_=True,
                type="mmpretrain.ResNet",
                depth=18,
                stem_channels=8,
                base_channels=8,
                num_stages=1,
                strides=(1,),
                dilations=(1,),
                out_indices=(0,),
            ),
            "model.neck.in_channels": 8,
            "model.bn_group_size": 4,
            "default_hooks.memory": dict(k1=5, k2=2),
            "train_dataloader.dataset.pipeline.3": dict(crop_size=(32, 16), padding=2),
            "train_dataloader.batch_size": 8,
            "train_dataloader.sampler.iterations": 2,
        },
    ),
}


def without_dropout(runner):
    """Its random numbers differ between versions of torch."""
    for module in runner.model.modules():
        if isinstance(module, torch.nn.Dropout2d):
            module.p = 0
    return runner
