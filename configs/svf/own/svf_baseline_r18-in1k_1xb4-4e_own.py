# Your own masks, sized for a CPU.
_base_ = "svf_baseline_r50-in1k_1xb8-50e_own.py"

size = 129
model = dict(
    backbone=dict(backbone=dict(name="resnet18.tv_in1k")),
    decode_head=dict(in_channels=(128, 256, 512), channels=64),
)
train_dataloader = dict(batch_size=4, num_workers=0)
val_dataloader = dict(batch_size=4, num_workers=0)
test_dataloader = dict(batch_size=4, num_workers=0)
train_cfg = dict(max_epochs=4)
