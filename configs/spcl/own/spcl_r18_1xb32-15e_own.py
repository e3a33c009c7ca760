# Unsupervised, on your own crops, sized for a CPU. Set data_root.
_base_ = "spcl_r50_1xb64-50e_own.py"

data_root = "data/my_crops"
size = dict(area=128 * 64)

model = dict(backbone=dict(name="resnet18.tv_in1k"))

train_dataloader = dict(
    batch_size=32, num_workers=0, pin_memory=False, sampler=dict(iterations=100)
)
test_dataloader = dict(num_workers=0, pin_memory=False)
optim_wrapper = dict(optimizer=dict(fused=True))
train_cfg = dict(max_epochs=15)
