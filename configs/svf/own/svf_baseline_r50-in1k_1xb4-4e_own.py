# Your own masks, sized for a CPU: stride 16 and a narrow head.
_base_ = "svf_baseline_r50-in1k_1xb8-50e_own.py"

size = 177
model = dict(backbone=dict(backbone=dict(output_stride=16)), decode_head=dict(channels=64))
train_dataloader = dict(batch_size=4, num_workers=0)
val_dataloader = dict(batch_size=4, num_workers=0)
test_dataloader = dict(batch_size=4, num_workers=0)
train_cfg = dict(max_epochs=4)
