data_root = "data/imagenet"
linked = dict(data_root=data_root)

bicubic = dict(backend="pillow", interpolation="bicubic")
train_dataloader = dict(
    batch_size=128,
    num_workers=8,
    persistent_workers=True,
    pin_memory=True,
    drop_last=True,
    collate_fn=dict(type="default_collate"),
    sampler=dict(type="SeededSampler"),
    dataset=dict(
        type="ImageNet",
        data_root=data_root,
        split="train",
        pipeline=[
            dict(type="LoadImageFromFile"),
            dict(type="RandomResizedCrop", scale=224, crop_ratio_range=(0.2, 1.0), **bicubic),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PackInputs"),
        ],
    ),
)

# Labels serve the kNN score alone. --no-validate switches it off.
val_dataloader = dict(
    batch_size=128,
    num_workers=4,
    persistent_workers=True,
    pin_memory=True,
    collate_fn=dict(type="default_collate"),
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="KNNDataset",
        dataset=dict(
            type="ImageNet",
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
val_evaluator = dict(type="KNNAccuracy")
val_cfg = dict()

test_dataloader = val_dataloader
test_evaluator = val_evaluator
test_cfg = dict()
