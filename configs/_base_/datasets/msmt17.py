# MSMT17 as the target.
_base_ = "reid.py"

train_dataloader = dict(sampler=dict(iterations=800), dataset=dict(target=dict(type="MSMT17")))
val_dataloader = dict(dataset=dict(type="MSMT17"))
test_dataloader = val_dataloader
