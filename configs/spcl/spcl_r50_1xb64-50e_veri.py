# Unsupervised, on VeRi-776.
_base_ = [
    "../_base_/models/spcl_r50.py",
    "../_base_/datasets/reid.py",
    "../_base_/schedules/adam_50e.py",
    "../_base_/spcl_runtime.py",
]

resize = dict(type="Resize", scale=(224, 224), backend="pillow", interpolation="bicubic")
train_pipeline = [
    dict(type="LoadImageFromFile"),
    resize,
    dict(type="RandomFlip", prob=0.5),
    dict(type="mmpretrain.RandomCrop", crop_size=(224, 224), padding=10),
    dict(type="ReIDRandomErasing"),
    dict(type="PackReIDImage"),
]
test_pipeline = [dict(type="LoadImageFromFile"), resize, dict(type="PackReIDImage")]

train_dataloader = dict(
    sampler=dict(iterations=800),
    dataset=dict(target=dict(type="VeRi"), pipeline=train_pipeline, memory_pipeline=test_pipeline),
)
val_dataloader = dict(dataset=dict(type="VeRi", pipeline=test_pipeline))
test_dataloader = val_dataloader
default_hooks = dict(memory=dict(eps=0.6))
