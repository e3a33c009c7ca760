# Your own outlined objects, sized for a CPU. Set data_root.
_base_ = "mask-rcnn_convvit-base_1xb2-50e_own.py"

checkpoint = "work_dirs/mrmae_convvit-tiny_1xb16-15e_folder"
scale = (320, 320)
linked = dict(scale=scale)

norm_cfg = dict(type="GN", num_groups=8)
narrow = dict(in_channels=32, conv_out_channels=32, norm_cfg=norm_cfg)
proposals = dict(nms_pre=300, max_per_img=200)
model = dict(
    data_preprocessor=dict(pad_size_divisor=32),
    backbone=dict(
        arch="tiny",
        img_size=320,
        drop_path_rate=0.0,
        dense=dict(window_size=10, global_blocks=(3,)),
    ),
    neck=[
        _base_.model.neck[0],
        dict(
            _base_.model.neck[1], in_channels=[32, 64, 128, 128], out_channels=32, norm_cfg=norm_cfg
        ),
    ],
    rpn_head=dict(in_channels=32, feat_channels=32, num_convs=1, anchor_generator=dict(scales=[4])),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=32, roi_layer=dict(sampling_ratio=2)),
        bbox_head=dict(narrow, type="Shared2FCBBoxHead", fc_out_channels=256),
        mask_roi_extractor=dict(out_channels=32, roi_layer=dict(sampling_ratio=2)),
        mask_head=narrow,
    ),
    train_cfg=dict(rpn_proposal=proposals, rcnn=dict(sampler=dict(num=128))),
    test_cfg=dict(rpn=proposals),
)

resize = dict(type="Resize", scale=scale, keep_ratio=True)
pack = dict(type="PackDetInputs")
train_pipeline = [
    _base_.load_image,
    _base_.load_objects,
    resize,
    dict(type="RandomFlip", prob=0.5),
    pack,
]
train_dataloader = dict(num_workers=0, dataset=dict(pipeline=train_pipeline))
test_set = dict(pipeline=[_base_.load_image, resize, _base_.load_objects, pack])
val_dataloader = test_dataloader = dict(num_workers=0, dataset=test_set)
optim_wrapper = dict(
    optimizer=dict(lr=2e-3, weight_decay=0.05), paramwise_cfg=dict(layer_decay_rate=0.75)
)
