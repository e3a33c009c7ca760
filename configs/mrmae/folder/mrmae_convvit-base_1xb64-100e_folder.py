# MR-MAE pre-training on a folder of unlabelled pictures. Set data_root.
_base_ = [
    "../../_base_/models/convmae_pretrain.py",
    "../../_base_/schedules/adamw_pretrain.py",
    "../../_base_/mrmae_runtime.py",
]

data_root = "data/my_pictures"
linked = dict(data_root=data_root)

model = dict(teachers=dict(clip=dict(type="ClipTeacher", name="ViT-B-16", pretrained="openai")))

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
        with_label=False,
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="RandomResizedCrop", scale=224, crop_ratio_range=(0.2, 1.0), **bicubic),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackInputs"),
        ],
    ),
)

# tools/test.py gives the kNN accuracy, if data_root has class folders.
test_dataloader = dict(
    batch_size=64,
    num_workers=2,
    persistent_workers=True,
    pin_memory=True,
    collate_fn=dict(type="default_collate"),
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="KNNDataset",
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
    ),
)
test_evaluator = dict(type="KNNAccuracy")
test_cfg = dict()

# The warm-up multiplies a cosine that follows max_epochs.
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, end=5, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", convert_to_iter_based=True),
]
train_cfg = dict(by_epoch=True, max_epochs=100, val_interval=5)
