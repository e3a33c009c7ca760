# UperNet on ADE20K. 127 epochs at 16 images per batch are the paper's 160k iterations.
_base_ = "../../_base_/default_runtime.py"

default_scope = "mmseg"
custom_imports = dict(imports=["mmext_mrmae.plugin"])
default_hooks = dict(visualization=dict(type="SegVisualizationHook"))
visualizer = dict(type="SegLocalVisualizer", name="visualizer")
randomness = dict(seed=0)

checkpoint = "work_dirs/mrmae_convvit-base_8xb128-400e_in1k"  # a file or a work directory
data_root = "data/ade/ADEChallengeData2016"
linked = dict(checkpoint=checkpoint, data_root=data_root)

crop_size = (512, 512)
head = dict(num_classes=150, norm_cfg=dict(type="SyncBN"))
model = dict(
    type="EncoderDecoder",
    data_preprocessor=dict(
        type="SegDataPreProcessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        size=crop_size,
        test_cfg=dict(size_divisor=16),
    ),
    backbone=dict(
        type="mmpretrain.ConvMAE",
        arch="base",
        img_size=512,
        drop_path_rate=0.2,
        dense=dict(position_bias="table", layer_scale=True, token_eps=1e-5),
        init_cfg=dict(type="Pretrained", checkpoint=checkpoint),
    ),
    neck=dict(type="mmpretrain.StridedLevel", channels=768),
    decode_head=dict(
        head, type="UPerHead", in_channels=[256, 384, 768, 768], in_index=[0, 1, 2, 3], channels=768
    ),
    auxiliary_head=dict(
        head,
        type="FCNHead",
        in_channels=768,
        in_index=2,
        channels=256,
        num_convs=1,
        concat_input=False,
        loss_decode=dict(type="CrossEntropyLoss", loss_weight=0.4),
    ),
    test_cfg=dict(mode="slide", crop_size=crop_size, stride=(341, 341)),
)

load_image, load_mask = dict(type="LoadImageFromFile"), dict(type="LoadAnnotations")
train_dataloader = dict(
    batch_size=2,
    num_workers=4,
    persistent_workers=True,
    drop_last=True,
    sampler=dict(type="SeededSampler"),
    dataset=dict(
        type="ADE20KDataset",
        data_root=data_root,
        data_prefix=dict(img_path="images/training", seg_map_path="annotations/training"),
        pipeline=[
            load_image,
            load_mask,
            dict(type="RandomResize", scale=(2048, 512), ratio_range=(0.5, 2.0), keep_ratio=True),
            dict(type="RandomCrop", crop_size=crop_size, cat_max_ratio=0.75),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PhotoMetricDistortion"),
            dict(type="PackSegInputs"),
        ],
    ),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=2,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="ADE20KDataset",
        data_root=data_root,
        data_prefix=dict(img_path="images/validation", seg_map_path="annotations/validation"),
        pipeline=[
            load_image,
            dict(type="Resize", scale=(2048, 512), keep_ratio=True),
            load_mask,
            dict(type="PackSegInputs"),
        ],
    ),
)
test_dataloader = val_dataloader
val_evaluator = test_evaluator = dict(type="IoUMetric")
val_cfg = dict()
test_cfg = dict(type="StrictTestLoop")

optim_wrapper = dict(
    type="OptimWrapper",
    constructor="BackboneLayerDecay",
    optimizer=dict(type="AdamW", lr=1e-4, weight_decay=0.05),
    paramwise_cfg=dict(layer_decay_rate=0.75, flat_decay_mult=0.0),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=1e-6, end=1.19, convert_to_iter_based=True),
    dict(type="PolyLR", power=1.0, convert_to_iter_based=True),
]
train_cfg = dict(by_epoch=True, max_epochs=127, val_interval=10)
