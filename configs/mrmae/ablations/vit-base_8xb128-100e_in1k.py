# Fine-tuning for the plain-ViT rows.
_base_ = "../benchmarks/convvit-base_mrmae-pre_8xb128-100e_in1k.py"

# A checkpoint file, or the work directory of a pre-training run. None: random weights.
checkpoint = "work_dirs/mrmae_vit-base_8xb128-200e_in1k"
linked = dict(checkpoint=checkpoint)

model = dict(backbone=dict(arch="vit-base", init_cfg=dict(checkpoint=checkpoint)))
