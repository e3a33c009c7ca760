# SVF through the ridge head. Each config names its backbone and the layers to tune.
_base_ = "svf_r50.py"

model = dict(decode_head=dict(_delete_=True, type="RidgeHead"), masked_stage=None)
