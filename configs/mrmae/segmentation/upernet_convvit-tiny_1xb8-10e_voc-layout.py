# Your own label maps in PASCAL VOC's layout, sized for a CPU. Set data_root and classes.
_base_ = "upernet_convvit-base_8xb2-127e_ade20k.py"

checkpoint = "work_dirs/mrmae_convvit-tiny_1xb16-15e_folder"
data_root = "data/my_masks"
classes = ["background", "cat", "dog"]  # for the values 0, 1, 2, ...
linked = dict(classes=classes)

crop_size = (128, 128)
model = dict(
    data_preprocessor=dict(size=crop_size),
    backbone=dict(arch="tiny", img_size=128, drop_path_rate=0.0),
    neck=dict(channels=128),
    decode_head=dict(in_channels=[32, 64, 128, 128], channels=48, num_classes=len(classes)),
    auxiliary_head=dict(in_channels=128, channels=48, num_classes=len(classes)),
    test_cfg=dict(crop_size=crop_size, stride=(85, 85)),
)

own = dict(
    type="BaseSegDataset",
    metainfo=dict(classes=classes),
    data_prefix=dict(img_path="JPEGImages", seg_map_path="SegmentationClass"),
)
resize = dict(type="Resize", scale=(512, 128), keep_ratio=True)
train_pipeline = [
    _base_.load_image,
    _base_.load_mask,
    resize,
    dict(type="RandomCrop", crop_size=crop_size),
    dict(type="RandomFlip", prob=0.5),
    dict(type="PackSegInputs"),
]
train_set = dict(own, ann_file="ImageSets/Segmentation/train.txt", pipeline=train_pipeline)
test_pipeline = [_base_.load_image, resize, _base_.load_mask, dict(type="PackSegInputs")]
test_set = dict(own, ann_file="ImageSets/Segmentation/val.txt", pipeline=test_pipeline)
train_dataloader = dict(batch_size=8, num_workers=0, dataset=train_set)
val_dataloader = test_dataloader = dict(num_workers=0, dataset=test_set)
optim_wrapper = dict(optimizer=dict(lr=2e-3))
param_scheduler = [dict(type="PolyLR", power=1.0, convert_to_iter_based=True)]
train_cfg = dict(max_epochs=10)
mixed_precision = "auto"  # bf16 on a GPU that has it
