"""Overrides that make SpCL's configs quick."""

USL = "spcl/spcl_r50_1xb64-50e_market1501.py"
UDA = "spcl/spcl_r50_1xb64-50e_personx-to-market1501.py"
OWN = "spcl/own/spcl_r50_1xb64-50e_own.py"

TINY_BACKBONE = "test_resnet.r160_in1k"

# Any mmpretrain backbone serves.
BACKBONE = dict(
    _delete_=True,
    type="mmpretrain.ResNet",
    depth=18,
    stem_channels=8,
    base_channels=8,
    num_stages=2,
    strides=(1, 2),
    dilations=(1, 1),
    out_indices=(1,),
)
# The own-data configs' switches.
BEYOND = {
    "model.neck.gem": True,
    "model.memory.type": "ClusterMemory",
    "default_hooks.memory.outliers": False,
    **{f"default_hooks.memory.{k}": True for k in ("refresh", "camera_aware", "centre_cameras")},
}


def quick(data_root, **more):
    return {
        "data_root": str(data_root),
        "model": dict(backbone=BACKBONE, neck=dict(in_channels=16), bn_group_size=4),
        "size": (32, 16),
        "train_dataloader.dataset.pipeline.3.padding": 2,
        "train_dataloader.batch_size": 8,
        "train_dataloader.sampler.iterations": 2,
        "default_hooks.memory": dict(k1=6, k2=2),
        "train_cfg.max_epochs": 1,
        **dict.fromkeys(("val_dataloader", "val_evaluator", "val_cfg")),
        **{f"{loader}_dataloader.num_workers": 0 for loader in ("train", "test")},
        **{f"{loader}_dataloader.pin_memory": False for loader in ("train", "test")},
        **more,
    }
