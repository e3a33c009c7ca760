# VeRi-776 as the target.
_base_ = "reid.py"

size = (224, 224)

train_dataloader = dict(sampler=dict(iterations=800), dataset=dict(target=dict(type="VeRi")))
val_dataloader = dict(dataset=dict(type="VeRi"))
test_dataloader = val_dataloader
