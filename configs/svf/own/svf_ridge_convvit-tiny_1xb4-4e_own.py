# SVF on the tiny ConvMAE that was pre-trained on your own images, sized for a CPU.
_base_ = "svf_ridge_convvit-base_1xb8-50e_own.py"

checkpoint = "work_dirs/mrmae_convvit-tiny_1xb16-15e_folder"
size = 176
model = dict(
    backbone=dict(backbone=dict(arch="tiny")),
)
train_dataloader = dict(batch_size=4, num_workers=0)
val_dataloader = test_dataloader = dict(batch_size=4, num_workers=0)
train_cfg = dict(max_epochs=4)
