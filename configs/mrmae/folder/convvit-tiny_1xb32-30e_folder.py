# Fine-tuning on one folder per class, sized for a CPU. Set data_root.
_base_ = ["convvit-base_1xb64-50e_folder.py", "../../_base_/datasets/pipelines_96.py"]

data_root = "data/my_pictures"
# A checkpoint file, or the work directory of a pre-training run. None: random weights.
checkpoint = "work_dirs/mrmae_convvit-tiny_1xb16-15e_folder"
linked = dict(checkpoint=checkpoint)

model = dict(
    backbone=dict(arch="tiny", img_size=96, init_cfg=dict(checkpoint=checkpoint)),
)

train_dataloader = dict(
    batch_size=32, num_workers=0, pin_memory=False, dataset=dict(pipeline=_base_.train_pipeline)
)
val_dataloader = test_dataloader = dict(
    num_workers=0, pin_memory=False, dataset=dict(pipeline=_base_.test_pipeline)
)

optim_wrapper = dict(optimizer=dict(lr=3e-4), paramwise_cfg=dict(layer_decay_rate=0.9))
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, end=30, by_epoch=False),
    dict(type="CosineAnnealingLR", convert_to_iter_based=True),
]
train_cfg = dict(max_epochs=30, val_interval=5)
