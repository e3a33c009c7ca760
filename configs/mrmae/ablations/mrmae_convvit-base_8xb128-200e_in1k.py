# Row 5: with masked convolution, the whole method, at the ablation's length.
_base_ = "../mrmae_convvit-base_8xb128-400e_in1k.py"

param_scheduler = [
    dict(type="LinearLR", start_factor=1e-6, end=40, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", begin=40, convert_to_iter_based=True),
]
train_cfg = dict(max_epochs=200)
