# Fine-tuning for the DINO row, the ensemble's second member.
_base_ = "vit-base_8xb128-100e_in1k.py"

# A checkpoint file, or the work directory of a pre-training run. None: random weights.
checkpoint = "work_dirs/mrmae_vit-base_dino_8xb128-200e_in1k"
linked = dict(checkpoint=checkpoint)

model = dict(backbone=dict(init_cfg=dict(checkpoint=checkpoint)))
