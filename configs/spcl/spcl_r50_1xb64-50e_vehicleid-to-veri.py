# Domain adaptation from VehicleID to VeRi-776.
_base_ = "spcl_r50_1xb64-50e_veri.py"

model = dict(domain_bn=True)
train_dataloader = dict(dataset=dict(source=dict(type="VehicleID", data_root=_base_.data_root)))
