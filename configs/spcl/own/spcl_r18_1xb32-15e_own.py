# Unsupervised, on your own crops, sized for a CPU. Set data_root.
_base_ = "spcl_r50_1xb64-50e_own.py"

data_root = "data/my_crops"

model = dict(backbone=dict(name="resnet18.tv_in1k"), neck=dict(in_channels=512))

resize = dict(type="Resize", scale=(64, 128), backend="pillow", interpolation="bicubic")
train_pipeline = [
    dict(type="LoadImageFromFile"),
    resize,
    dict(type="RandomFlip", prob=0.5),
    dict(type="mmpretrain.RandomCrop", crop_size=(128, 64), padding=10),
    dict(type="ReIDRandomErasing"),
    dict(type="PackReIDImage"),
]
test_pipeline = [dict(type="LoadImageFromFile"), resize, dict(type="PackReIDImage")]

train_dataloader = dict(
    batch_size=32,
    num_workers=0,
    pin_memory=False,
    sampler=dict(iterations=100),
    dataset=dict(pipeline=train_pipeline, memory_pipeline=test_pipeline),
)
test_dataloader = dict(num_workers=0, pin_memory=False, dataset=dict(pipeline=test_pipeline))
optim_wrapper = dict(optimizer=dict(fused=True))
train_cfg = dict(max_epochs=15)
