# The paper's Mask R-CNN, with large-scale jitter.
_base_ = ["../../_base_/models/mask_rcnn_convvit.py", "../../_base_/default_runtime.py"]

default_scope = "mmdet"
custom_imports = dict(imports=["mmext_mrmae.detection"])
default_hooks = dict(visualization=dict(type="DetVisualizationHook"))
visualizer = dict(type="DetLocalVisualizer", name="visualizer")
randomness = dict(seed=0)

data_root = "data/coco/"
scale = (1024, 1024)
linked = dict(data_root=data_root)

load_image = dict(type="LoadImageFromFile")
load_objects = dict(type="LoadAnnotations", with_mask=True)
pad = dict(type="Pad", size=scale, pad_val=dict(img=(128, 128, 128)))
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
            dict(type="RandomResize", scale=scale, ratio_range=(0.1, 2.0), keep_ratio=True),
            dict(type="RandomCrop", crop_size=scale, recompute_bbox=True, allow_negative_crop=True),
            dict(type="FilterAnnotations", min_gt_bbox_wh=(0.01, 0.01), keep_empty=False),
            dict(type="RandomFlip", prob=0.5),
            pad,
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

optim_wrapper = dict(
    type="OptimWrapper",
    constructor="BackboneLayerDecay",
    optimizer=dict(type="AdamW", lr=8e-5, weight_decay=0.1),
    paramwise_cfg=dict(
        layer_decay_rate=1.0,
        norm_decay_mult=0.0,
        custom_keys=dict(position_bias=dict(decay_mult=0.0)),
    ),
)
auto_scale_lr = dict(enable=False, base_batch_size=32)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.001, end=0.125, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", convert_to_iter_based=True),
]
train_cfg = dict(by_epoch=True, max_epochs=25, val_interval=1)
