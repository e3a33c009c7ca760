_base_ = "adamw_finetune.py"

# The learning rate is per 256 images, and is scaled to the total batch of the run.
auto_scale_lr = dict(enable=True, base_batch_size=256)
# The floor is a share of each layer's peak learning rate: 1e-6 for the head at batch 1,024.
param_scheduler = [
    dict(type="LinearLR", start_factor=1e-6, end=5, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", begin=5, eta_min_ratio=5e-4, convert_to_iter_based=True),
]
train_cfg = dict(by_epoch=True, max_epochs=100, val_interval=1)
