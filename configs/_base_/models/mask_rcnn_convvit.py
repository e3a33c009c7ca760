# Mask R-CNN with detectron2's sampling and anchors, on which the paper builds.
default_scope = "mmdet"
custom_imports = dict(imports=["mmext_mrmae.detection"])

checkpoint = "work_dirs/mrmae_convvit-base_8xb128-400e_in1k"  # a file or a work directory
linked = dict(checkpoint=checkpoint)

norm_cfg = dict(type="SyncBN")
strides = [4, 8, 16, 32, 64]
roi_extractor = dict(type="FloatRoIExtractor", out_channels=256, featmap_strides=strides[:4])
model = dict(
    type="MaskRCNN",
    data_preprocessor=dict(
        type="DetDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        pad_mask=True,
        pad_size_divisor=1024,  # test images too become squares
    ),
    backbone=dict(
        type="mmpretrain.ConvMAE",
        arch="base",
        img_size=1024,
        drop_path_rate=0.1,
        dense=dict(
            window_size=16,
            global_blocks=(0, 3, 6, 10),
            position_bias="shared",
            train_pos_embed=False,
        ),
        init_cfg=dict(type="Pretrained", checkpoint=checkpoint),
    ),
    neck=[
        dict(type="mmpretrain.PooledLevel"),
        dict(
            type="FPN",
            in_channels=[256, 384, 768, 768],
            out_channels=256,
            num_outs=5,
            norm_cfg=norm_cfg,
        ),
    ],
    rpn_head=dict(
        type="FloatRPNHead",
        in_channels=256,
        feat_channels=256,
        num_convs=2,
        anchor_generator=dict(
            type="AnchorGenerator", scales=[8], ratios=[0.5, 1, 2], strides=strides
        ),
        loss_cls=dict(type="CrossEntropyLoss", use_sigmoid=True),
        loss_bbox=dict(type="L1Loss"),
    ),
    roi_head=dict(
        type="StandardRoIHead",
        bbox_roi_extractor=dict(roi_extractor, roi_layer=dict(type="RoIAlign", output_size=7)),
        bbox_head=dict(
            type="Shared4Conv1FCBBoxHead",
            in_channels=256,
            num_classes=80,
            norm_cfg=norm_cfg,
            loss_bbox=dict(type="L1Loss"),
        ),
        mask_roi_extractor=dict(roi_extractor, roi_layer=dict(type="RoIAlign", output_size=14)),
        mask_head=dict(type="FCNMaskHead", in_channels=256, num_classes=80, norm_cfg=norm_cfg),
    ),
    train_cfg=dict(
        rpn=dict(
            assigner=dict(type="MaxIoUAssigner", pos_iou_thr=0.7, neg_iou_thr=0.3),
            sampler=dict(
                type="RandomSampler", num=256, pos_fraction=0.5, add_gt_as_proposals=False
            ),
            allowed_border=-1,
            pos_weight=-1,
        ),
        rpn_proposal=dict(
            nms_pre=2000, max_per_img=1000, nms=dict(type="nms", iou_threshold=0.7), min_bbox_size=0
        ),
        rcnn=dict(
            assigner=dict(
                type="MaxIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.5, match_low_quality=False
            ),
            sampler=dict(type="RandomSampler", num=512, pos_fraction=0.25),
            mask_size=28,
            pos_weight=-1,
        ),
    ),
    test_cfg=dict(
        rpn=dict(
            nms_pre=1000, max_per_img=1000, nms=dict(type="nms", iou_threshold=0.7), min_bbox_size=0
        ),
        rcnn=dict(
            score_thr=0.05,
            nms=dict(type="nms", iou_threshold=0.5),
            max_per_img=100,
            mask_thr_binary=0.5,
        ),
    ),
)
