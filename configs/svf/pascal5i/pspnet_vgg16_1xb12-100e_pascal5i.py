_base_ = "pspnet_r50_1xb12-100e_pascal5i.py"

model = dict(backbone=dict(_delete_=True, type="FewShotVGG"))
