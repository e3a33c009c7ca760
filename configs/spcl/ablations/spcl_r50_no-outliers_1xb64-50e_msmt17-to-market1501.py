# Unclustered images are neither trained on nor used as negatives.
_base_ = "../spcl_r50_1xb64-50e_msmt17-to-market1501.py"

default_hooks = dict(memory=dict(outliers=False))
