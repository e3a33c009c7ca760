# Domain adaptation from Market-1501 to MSMT17.
_base_ = "spcl_r50_1xb64-50e_msmt17.py"

model = dict(domain_bn=True)
train_dataloader = dict(dataset=dict(source=dict(type="Market1501", data_root=_base_.data_root)))
