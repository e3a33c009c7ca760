# ConvMAE: pixel reconstruction alone.
_base_ = [
    "../_base_/models/convmae_pretrain.py",
    "../_base_/datasets/imagenet_pretrain.py",
    "../_base_/schedules/adamw_pretrain.py",
    "../_base_/mrmae_runtime.py",
]

# The learning rate is per 256 images, and is scaled to the total batch of the run.
auto_scale_lr = dict(enable=True, base_batch_size=256)
param_scheduler = [
    dict(type="LinearLR", start_factor=1e-6, end=40, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", begin=40, convert_to_iter_based=True),
]
train_cfg = dict(by_epoch=True, max_epochs=1600, val_interval=20)
