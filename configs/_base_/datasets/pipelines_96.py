# The pipelines of the configs that are sized for a CPU.
train_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(
        type="RandomResizedCrop",
        scale=96,
        crop_ratio_range=(0.35, 1.0),
        backend="pillow",
        interpolation="bicubic",
    ),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackInputs"),
]
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="ResizeEdge", scale=110, backend="pillow", interpolation="bicubic"),
    dict(type="CenterCrop", crop_size=96),
    dict(type="PackInputs"),
]
