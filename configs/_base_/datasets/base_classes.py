# PASCAL-5i as label maps of the base classes, for the first stage of BAM.
_base_ = "pascal5i.py"

size = 417
linked = dict(size=size)
pipeline = [
    dict(type="RandomRescale", ratio_range=(0.5, 2)),
    *_base_.augmentations,
    dict(type="ForegroundCrop", size=size),
    dict(type="PackSegInputs"),
]
dataset = dict(
    _delete_=True, type="BaseClassDataset", images=_base_.train_dataloader.dataset.images
)
train_dataloader = dict(
    batch_size=12,
    drop_last=True,
    collate_fn=dict(type="pseudo_collate"),
    dataset=dict(dataset, split="train", novel_images=_base_.novel_images, pipeline=pipeline),
)
val_dataloader = dict(
    collate_fn=dict(type="pseudo_collate"),
    dataset=dict(dataset, split="val", pipeline=[dict(type="PackSegInputs")]),
)
test_dataloader = val_dataloader
val_evaluator = test_evaluator = dict(type="IoUMetric")
