# Unsupervised, on your own crops, sized for a CPU. Set data_root.
_base_ = "spcl_r50_1xb64-50e_own.py"

data_root = "data/my_crops"
size = dict(area=128 * 64)

# The usual last stride and a frozen first layer halve a step. Three stages start far better.
model = dict(
    backbone=dict(name="resnet18.tv_in1k", last_stride=2, frozen_stages=1), neck=dict(stages=3)
)
default_hooks = dict(memory=dict(eps="auto", whiten=True))

train_dataloader = dict(
    batch_size=32, num_workers=0, pin_memory=False, sampler=dict(iterations="auto")
)
test_dataloader = dict(num_workers=0, pin_memory=False)
optim_wrapper = dict(optimizer=dict(fused=True))
param_scheduler = [dict(type="MultiStepLR", milestones=[13], gamma=0.2, end=10**9)]
train_cfg = dict(max_epochs=15)
