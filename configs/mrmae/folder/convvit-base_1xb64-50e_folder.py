# Fine-tuning on one folder per class. Set data_root.
_base_ = [
    "../../_base_/models/convvit_classifier.py",
    "../../_base_/schedules/adamw_finetune.py",
    "../../_base_/mrmae_runtime.py",
]

data_root = "data/my_pictures"
# A checkpoint file, or the work directory of a pre-training run. None: random weights.
checkpoint = "work_dirs/mrmae_convvit-base_1xb64-100e_folder"
linked = dict(data_root=data_root, checkpoint=checkpoint)

model = dict(
    backbone=dict(init_cfg=dict(type="Pretrained", checkpoint=checkpoint)),
    head=dict(num_classes="auto"),
)

bicubic = dict(backend="pillow", interpolation="bicubic")
train_dataloader = dict(
    batch_size=64,
    num_workers=4,
    persistent_workers=True,
    pin_memory=True,
    collate_fn=dict(type="default_collate"),
    sampler=dict(type="SeededSampler"),
    dataset=dict(
        type="ImageFolder",
        data_root=data_root,
        split="train",
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="RandomResizedCrop", scale=224, crop_ratio_range=(0.35, 1.0), **bicubic),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackInputs"),
        ],
    ),
)
val_dataloader = dict(
    batch_size=64,
    num_workers=2,
    persistent_workers=True,
    pin_memory=True,
    collate_fn=dict(type="default_collate"),
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="ImageFolder",
        data_root=data_root,
        split="val",
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="ResizeEdge", scale=256, **bicubic),
            dict(type="CenterCrop", crop_size=224),
            dict(type="PackInputs"),
        ],
    ),
)
val_evaluator = dict(type="Accuracy", topk=1)
val_cfg = dict()

test_dataloader = {**val_dataloader, "dataset": {**val_dataloader["dataset"], "split": "test"}}
test_evaluator = val_evaluator
test_cfg = dict()

optim_wrapper = dict(paramwise_cfg=dict(layer_decay_rate=0.75))
# The warm-up multiplies a cosine that follows max_epochs.
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, end=3, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", convert_to_iter_based=True),
]
train_cfg = dict(by_epoch=True, max_epochs=50, val_interval=1)
