# The loaders of every SpCL config. Each config names its data sets' types.
data_root = "data"
size = (256, 128)  # height and width, or one side; dict(area=...) takes the shape from the crops
pipeline_size = size  # not to be set: what the steps below hold, until size is carried to them
linked = dict(data_root=data_root, size=size, pipeline_size=pipeline_size)

resize = dict(type="Resize", scale=size[::-1], backend="pillow", interpolation="bicubic")
train_pipeline = [
    dict(type="LoadImageFromFile"),
    resize,
    dict(type="RandomFlip", prob=0.5),
    dict(type="mmpretrain.RandomCrop", crop_size=size, padding=10),
    dict(type="ReIDRandomErasing"),
    dict(type="PackReIDImage"),
]
test_pipeline = [dict(type="LoadImageFromFile"), resize, dict(type="PackReIDImage")]

train_dataloader = dict(
    batch_size=64,  # per domain, over all processes
    num_workers=4,
    persistent_workers=True,
    pin_memory=True,
    collate_fn=dict(type="default_collate"),
    sampler=dict(type="IdentitySampler", iterations=400, instances=4),
    batch_sampler=dict(type="DomainBatchSampler"),
    dataset=dict(
        type="SpCLDataset",
        target=dict(data_root=data_root),
        pipeline=train_pipeline,
        memory_pipeline=test_pipeline,
    ),
)
val_dataloader = dict(
    batch_size=64,
    num_workers=4,
    pin_memory=True,
    collate_fn=dict(type="default_collate"),
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(data_root=data_root, split="test", pipeline=test_pipeline),
)
val_evaluator = dict(type="RetrievalMetric")
val_cfg = dict()

test_dataloader = val_dataloader
test_evaluator = val_evaluator
test_cfg = dict()
