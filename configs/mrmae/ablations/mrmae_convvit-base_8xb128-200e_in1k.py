# Row 5: with masked convolution, the whole method, at the ablation's length.
_base_ = "mrmae_vit-base_8xb128-200e_in1k.py"

model = dict(backbone=dict(arch="base"))
