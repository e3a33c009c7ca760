# The right singular vectors train.
_base_ = "../pascal5i/svf_baseline_r50-in1k_1xb8-200e_pascal5i-1shot.py"

model = dict(backbone=dict(tuning=dict(train="V")))
