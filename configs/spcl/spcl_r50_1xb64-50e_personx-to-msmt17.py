# Domain adaptation from PersonX to MSMT17.
_base_ = [
    "../_base_/models/spcl_r50.py",
    "../_base_/datasets/msmt17.py",
    "../_base_/schedules/adam_50e.py",
    "../_base_/spcl_runtime.py",
]

model = dict(domain_bn=True)
train_dataloader = dict(dataset=dict(source=dict(type="PersonX", data_root=_base_.data_root)))
