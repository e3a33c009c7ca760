# Episodes from your own images and masks.
_base_ = "pascal5i.py"

data_root = "data/my_masks"
classes = None
novel_classes = None
num_folds = 4
size = 473
linked = dict(
    data_root=data_root, classes=classes, novel_classes=novel_classes, num_folds=num_folds
)

images = dict(
    type="OwnMasks",
    data_root=data_root,
    classes=classes,
    novel_classes=novel_classes,
    num_folds=num_folds,
)
train_pipeline = [
    dict(type="RandomRescale", ratio_range=(0.9, 1.1), size=size),
    *_base_.augmentations,
    dict(type="ForegroundCrop", size=size),
]
test_set = dict(images=images, episodes=None, pipeline=[dict(type="FitToCanvas", size=size)])
train_dataloader = dict(dataset=dict(images=images, pipeline=train_pipeline))
val_dataloader = dict(dataset=test_set)
test_dataloader = dict(dataset=test_set)
