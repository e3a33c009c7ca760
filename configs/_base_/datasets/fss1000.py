# The episodes of FSS-1000, which has one split of the classes. Every test image is a query.
_base_ = "pascal5i.py"

data_root = "data/fewshot_data"
size = 225
linked = dict(data_root=data_root, size=size)

images = dict(type="Fss1000", data_root=data_root)
train_pipeline = [
    dict(type="RandomRescale", ratio_range=(0.9, 1.1), size=size),
    *_base_.augmentations,
    dict(type="ForegroundCrop", size=size),
]
test_set = dict(images=images, episodes=None, pipeline=[dict(type="FitToCanvas", size=size)])
train_dataloader = dict(dataset=dict(images=images, pipeline=train_pipeline))
val_dataloader = dict(dataset=test_set)
test_dataloader = dict(dataset=test_set)
