# COCO's objects, with large-scale jitter. Each config links data_root, since two bases cannot
# both define linked.
data_root = "data/coco/"
scale = (1024, 1024)

load_image = dict(type="LoadImageFromFile")
load_objects = dict(type="LoadAnnotations", with_mask=True)
pad = dict(type="Pad", size=scale, pad_val=dict(img=(128, 128, 128)))
augmentations = [
    dict(type="RandomResize", scale=scale, ratio_range=(0.1, 2.0), keep_ratio=True),
    dict(type="RandomCrop", crop_size=scale, recompute_bbox=True, allow_negative_crop=True),
    dict(type="FilterAnnotations", min_gt_bbox_wh=(0.01, 0.01), keep_empty=False),
    dict(type="RandomFlip", prob=0.5),
    pad,
]
train_dataloader = dict(
    batch_size=2,
    num_workers=4,
    persistent_workers=True,
    sampler=dict(type="SeededSampler"),
    dataset=dict(
        type="NamedCocoDataset",
        data_root=data_root,
        ann_file="annotations/instances_train2017.json",
        data_prefix=dict(img="train2017/"),
        filter_cfg=dict(filter_empty_gt=True),
        pipeline=[
            load_image,
            load_objects,
            *augmentations,
            dict(type="PackDetInputs"),
        ],
    ),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=2,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="NamedCocoDataset",
        data_root=data_root,
        ann_file="annotations/instances_val2017.json",
        data_prefix=dict(img="val2017/"),
        test_mode=True,
        pipeline=[
            load_image,
            dict(type="Resize", scale=scale, keep_ratio=True),
            load_objects,
            dict(type="PackDetInputs"),
        ],
    ),
)
test_dataloader = val_dataloader
val_evaluator = test_evaluator = dict(type="NamedCocoMetric", metric=["bbox", "segm"])
val_cfg = test_cfg = dict()
