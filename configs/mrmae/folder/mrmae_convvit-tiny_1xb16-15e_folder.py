# MR-MAE pre-training on a folder of unlabelled images, sized for a CPU. Set data_root.
_base_ = [
    "../../_base_/models/mrmae_pretrain.py",
    "../../_base_/datasets/unlabelled.py",
    "../../_base_/datasets/pipelines_96.py",
    "../../_base_/schedules/adamw_pretrain.py",
    "../../_base_/mrmae_runtime.py",
]

data_root = "data/my_pictures"

model = dict(backbone=dict(arch="tiny", img_size=96), decoder=dict(width=64, depth=2, num_heads=2))

train_dataloader = dict(
    batch_size=16, num_workers=0, pin_memory=False, dataset=dict(pipeline=_base_.train_pipeline)
)
test_dataloader = dict(
    num_workers=0, pin_memory=False, dataset=dict(dataset=dict(pipeline=_base_.test_pipeline))
)

# At 1e-3 the pooled features become nearly the same for every image, and fine-tune badly.
optim_wrapper = dict(optimizer=dict(lr=3e-4))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, end=50, by_epoch=False),
    dict(type="CosineAnnealingLR", convert_to_iter_based=True),
]
train_cfg = dict(by_epoch=True, max_epochs=15, val_interval=5)
mixed_precision = "auto"  # bf16 on a GPU that has it
