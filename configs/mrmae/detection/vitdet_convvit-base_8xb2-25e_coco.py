# The authors' ViTDet variant.
_base_ = "mask-rcnn_convvit-base_16xb2-25e_coco.py"

norm_cfg = dict(type="mmpretrain.LN2d", eps=1e-6)
model = dict(
    backbone=dict(
        out_indices=(-1,),
        dense=dict(
            window_size=14,
            global_blocks=(1, 4, 7, 10),
            position_bias="decomposed",
            train_pos_embed=True,
            pos_embed_size=224,
            conv_eps=1e-6,
        ),
    ),
    neck=dict(_delete_=True, type="mmpretrain.SimplePyramid", in_channels=768),
    roi_head=dict(bbox_head=dict(norm_cfg=dict(norm_cfg)), mask_head=dict(norm_cfg=dict(norm_cfg))),
)
optim_wrapper = dict(
    optimizer=dict(lr=1e-4),
    paramwise_cfg=dict(
        layer_decay_rate=0.8,
        full_rate=["pos_embed"],
        custom_keys=dict(_delete_=True, pos_embed=dict(decay_mult=0.0)),
    ),
)
auto_scale_lr = dict(base_batch_size=16)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.001, end=0.034, convert_to_iter_based=True),
    dict(type="MultiStepLR", milestones=[22, 24]),
]
