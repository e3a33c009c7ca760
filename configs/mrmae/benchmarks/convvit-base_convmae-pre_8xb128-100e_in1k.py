# Fine-tuning with ConvMAE's recipe.
_base_ = [
    "../../_base_/models/convvit_mixup.py",
    "../../_base_/datasets/imagenet_finetune.py",
    "../../_base_/schedules/adamw_finetune_100e.py",
    "../../_base_/mrmae_runtime.py",
]

# A checkpoint file, or the work directory of a pre-training run. None: random weights.
checkpoint = "work_dirs/convmae_convvit-base_24xb128-1600e_in1k"
linked = dict(checkpoint=checkpoint)

model = dict(backbone=dict(init_cfg=dict(type="Pretrained", checkpoint=checkpoint)))
