# Fine-tuning with ConvMAE's recipe.
_base_ = [
    "../../_base_/models/convvit_classifier.py",
    "../../_base_/datasets/imagenet_finetune.py",
    "../../_base_/schedules/adamw_finetune.py",
    "../../_base_/mrmae_runtime.py",
]

# A checkpoint file, or the work directory of a pre-training run. None: random weights.
checkpoint = "work_dirs/convmae_convvit-base_24xb128-1600e_in1k"
linked = dict(checkpoint=checkpoint)

model = dict(
    backbone=dict(init_cfg=dict(type="Pretrained", checkpoint=checkpoint)),
    train_cfg=dict(augments=[dict(type="Mixup", alpha=0.8), dict(type="CutMix", alpha=1.0)]),
    data_preprocessor=dict(num_classes=1000),
)

# The rate is per 256 images, and is scaled to the total batch of the run.
auto_scale_lr = dict(enable=True, base_batch_size=256)
# The floor is a share of each layer's peak rate: here 1e-6 for the head at batch 1,024.
param_scheduler = [
    dict(type="LinearLR", start_factor=1e-6, end=5, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", begin=5, eta_min_ratio=5e-4, convert_to_iter_based=True),
]
train_cfg = dict(by_epoch=True, max_epochs=100, val_interval=1)
