# Fine-tuning on one folder per class. Set data_root.
_base_ = [
    "../../_base_/models/convvit_classifier.py",
    "../../_base_/datasets/pictures.py",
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

train_dataloader = dict(
    dataset=dict(
        data_root=data_root,
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(
                type="RandomResizedCrop", scale=224, crop_ratio_range=(0.35, 1.0), **_base_.bicubic
            ),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackInputs"),
        ],
    )
)
val_dataloader = dict(
    _base_.test_dataloader, dataset=dict(_base_.test_dataloader.dataset, data_root=data_root)
)
val_evaluator = dict(type="Accuracy", topk=1)
val_cfg = dict()

test_dataloader = dict(dataset=dict(data_root=data_root, split="test"))
test_evaluator = val_evaluator

optim_wrapper = dict(paramwise_cfg=dict(layer_decay_rate=0.75))
# The warm-up multiplies a cosine that follows max_epochs.
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, end=3, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", convert_to_iter_based=True),
]
train_cfg = dict(by_epoch=True, max_epochs=50, val_interval=1)
mixed_precision = "auto"  # bf16 on a GPU that has it
