# The episodes of COCO-20i.
_base_ = "pascal5i.py"

data_root = "data/coco"
size = 641
linked = dict(data_root=data_root, size=size)

images = dict(type="Coco20i", data_root=data_root)
train_pipeline = [
    dict(type="RandomRescale", ratio_range=(0.8, 1.25)),
    *_base_.augmentations,
    dict(type="ForegroundCrop", size=size),
]
test_set = dict(
    images=images, pipeline=[dict(type="FitToCanvas", size=size, authors_protocol=True)]
)
train_dataloader = dict(dataset=dict(images=images, pipeline=train_pipeline))
val_dataloader = dict(dataset=test_set)
test_dataloader = dict(dataset=test_set)
