# BAM's first stage: a PSPNet on the base classes of one fold.
_base_ = [
    "../../_base_/models/pspnet_r50.py",
    "../../_base_/datasets/own_masks.py",
    "../../_base_/schedules/sgd_pspnet.py",
    "../../_base_/svf_runtime.py",
]

data_root = "data/my_masks"
classes = None  # names for the mask values 1, 2, ...; default: classes.txt, or the folders' names
novel_classes = None  # the names to test on; default: the fold-th quarter of the classes

size = 417
linked = dict(size=size)
pipeline = [
    dict(type="RandomRescale", ratio_range=(0.5, 2), size=size),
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
val_dataloader = val_evaluator = val_cfg = test_dataloader = test_evaluator = test_cfg = None
train_cfg = dict(max_epochs=50)
mixed_precision = "auto"  # bf16 on a GPU that has it
