# From DINOv2-Small, on the ResNet's schedule. spcl_dinov2-s_1xb64-20e_own.py scores higher.
_base_ = "spcl_r50_1xb64-50e_own.py"

model = dict(
    backbone=dict(type="ReIDViT", name="vit_small_patch14_reg4_dinov2.lvd142m"),
    neck=dict(gem=False),
)
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=3e-5, weight_decay=0.01))
