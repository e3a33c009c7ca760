# Market-1501 as the target.
_base_ = "reid.py"

train_dataloader = dict(sampler=dict(iterations=400), dataset=dict(target=dict(type="Market1501")))
val_dataloader = dict(dataset=dict(type="Market1501"))
test_dataloader = val_dataloader
