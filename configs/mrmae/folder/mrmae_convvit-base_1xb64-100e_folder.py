# MR-MAE pre-training on a folder of unlabelled images. Set data_root.
_base_ = [
    "../../_base_/models/mrmae_pretrain.py",
    "../../_base_/datasets/unlabelled.py",
    "../../_base_/schedules/adamw_pretrain.py",
    "../../_base_/mrmae_runtime.py",
]

data_root = "data/my_pictures"

# The warm-up multiplies a cosine that follows max_epochs.
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, end=5, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", convert_to_iter_based=True),
]
train_cfg = dict(by_epoch=True, max_epochs=100, val_interval=5)
mixed_precision = "auto"  # bf16 on a GPU that has it
