# Unsupervised, on your own crops, from DINOv2-Small. For DINO: name="vit_small_patch16_224.dino".
_base_ = "spcl_r50_1xb64-50e_own.py"

model = dict(
    backbone=dict(type="ReIDViT", name="vit_small_patch14_reg4_dinov2.lvd142m"),
    neck=dict(gem=False),
)
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=1e-4, weight_decay=0.01))
param_scheduler = [dict(type="CosineAnnealingLR", by_epoch=False, eta_min=0)]
train_dataloader = dict(sampler=dict(iterations=200))
train_cfg = dict(max_epochs=20)
