# Fine-tuning for the plain-ViT rows, with MR-MAE's recipe.
_base_ = [
    "../../_base_/models/convvit_mixup.py",
    "../../_base_/datasets/imagenet_finetune.py",
    "../../_base_/schedules/adamw_finetune_100e.py",
    "../../_base_/mrmae_runtime.py",
]

# A checkpoint file, or the work directory of a pre-training run. None: random weights.
checkpoint = "work_dirs/mrmae_vit-base_8xb128-200e_in1k"
linked = dict(checkpoint=checkpoint)

model = dict(
    backbone=dict(
        arch="vit-base", drop_path_rate=0.2, init_cfg=dict(type="Pretrained", checkpoint=checkpoint)
    )
)
optim_wrapper = dict(optimizer=dict(lr=3e-4), paramwise_cfg=dict(layer_decay_rate=0.6))
