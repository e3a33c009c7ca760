# Unsupervised, on your own crops, from OpenAI's CLIP ViT-B/16: the choice on a GPU. Set data_root.
_base_ = "spcl_r50_1xb64-50e_own.py"

model = dict(
    backbone=dict(type="ReIDViT", name="ViT-B-16-quickgelu.openai", frozen_patches=True),
    neck=dict(gem=False),
)
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=2e-5, weight_decay=0.01))
# One epoch of warm-up, times a cosine over the whole run.
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, end=1, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", by_epoch=False, eta_min=0),
]
train_dataloader = dict(sampler=dict(iterations=200))
train_cfg = dict(max_epochs=12)
