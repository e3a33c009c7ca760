# Fine-tuning with MR-MAE's recipe.
_base_ = "convvit-base_convmae-pre_8xb128-100e_in1k.py"

# A checkpoint file, or the work directory of a pre-training run. None: random weights.
checkpoint = "work_dirs/mrmae_convvit-base_8xb128-400e_in1k"
linked = dict(checkpoint=checkpoint)

model = dict(backbone=dict(drop_path_rate=0.2, init_cfg=dict(checkpoint=checkpoint)))
optim_wrapper = dict(optimizer=dict(lr=3e-4), paramwise_cfg=dict(layer_decay_rate=0.6))
