# Unsupervised, on MSMT17.
_base_ = [
    "../_base_/models/spcl_r50.py",
    "../_base_/datasets/reid.py",
    "../_base_/schedules/adam_50e.py",
    "../_base_/spcl_runtime.py",
]

train_dataloader = dict(sampler=dict(iterations=800), dataset=dict(target=dict(type="MSMT17")))
val_dataloader = dict(dataset=dict(type="MSMT17"))
test_dataloader = val_dataloader
default_hooks = dict(memory=dict(eps=0.6))
