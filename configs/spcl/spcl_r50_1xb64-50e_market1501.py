# Unsupervised, on Market-1501.
_base_ = [
    "../_base_/models/spcl_r50.py",
    "../_base_/datasets/reid.py",
    "../_base_/schedules/adam_50e.py",
    "../_base_/spcl_runtime.py",
]

train_dataloader = dict(sampler=dict(iterations=400), dataset=dict(target=dict(type="Market1501")))
val_dataloader = dict(dataset=dict(type="Market1501"))
test_dataloader = val_dataloader
default_hooks = dict(memory=dict(eps=0.6))
