# Linear probe on a frozen backbone.
_base_ = [
    "../../_base_/models/convvit_classifier.py",
    "../../_base_/datasets/imagenet_finetune.py",
    "../../_base_/mrmae_runtime.py",
]

# A checkpoint file, or the work directory of a pre-training run. None: random weights.
checkpoint = "work_dirs/mrmae_convvit-base_8xb128-400e_in1k"
linked = dict(checkpoint=checkpoint)

model = dict(
    backbone=dict(
        frozen_stages=3, drop_path_rate=0.0, init_cfg=dict(type="Pretrained", checkpoint=checkpoint)
    ),
    neck=[
        dict(type="MeanNormNeck", affine=False),
        dict(type="ClsBatchNormNeck", input_features=768, affine=False, eps=1e-6),
    ],
    head=dict(loss=dict(_delete_=True, type="CrossEntropyLoss"), init_cfg=dict(std=0.01)),
)

train_dataloader = dict(
    batch_size=512,
    dataset=dict(
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(
                type="RandomResizedCrop", scale=224, crop_ratio_range=(0.08, 1.0), **_base_.bicubic
            ),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackInputs"),
        ]
    ),
)

optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="LARS", lr=0.1, momentum=0.9, weight_decay=0.0),
    paramwise_cfg=dict(custom_keys={"bias": dict(lars_exclude=True)}),
)
# The learning rate is per 256 images, and is scaled to the total batch of the run.
auto_scale_lr = dict(enable=True, base_batch_size=256)
param_scheduler = [
    dict(type="LinearLR", start_factor=1e-6, end=10, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", begin=10, convert_to_iter_based=True),
]
train_cfg = dict(by_epoch=True, max_epochs=90, val_interval=1)
