# Domain adaptation from MSMT17 to Market-1501.
_base_ = "spcl_r50_1xb64-50e_market1501.py"

model = dict(domain_bn=True)
train_dataloader = dict(dataset=dict(source=dict(type="MSMT17", data_root=_base_.data_root)))
