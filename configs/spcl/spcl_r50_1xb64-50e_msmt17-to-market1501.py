# Domain adaptation from MSMT17 to Market-1501.
_base_ = [
    "../_base_/models/spcl_r50.py",
    "../_base_/datasets/market1501.py",
    "../_base_/schedules/adam_50e.py",
    "../_base_/spcl_runtime.py",
]

model = dict(domain_bn=True)
train_dataloader = dict(dataset=dict(source=dict(type="MSMT17", data_root=_base_.data_root)))
