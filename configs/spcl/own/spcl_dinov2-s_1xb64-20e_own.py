# Unsupervised, on your own crops, from DINOv2-Small. For DINO: name="vit_small_patch16_224.dino".
_base_ = "spcl_dinov2-s_1xb64-50e_own.py"

optim_wrapper = dict(optimizer=dict(lr=1e-4))
# One epoch of warm-up, times a cosine over the whole run.
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, end=1, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", by_epoch=False, eta_min=0),
]
train_dataloader = dict(sampler=dict(iterations=200))
train_cfg = dict(max_epochs=20)
