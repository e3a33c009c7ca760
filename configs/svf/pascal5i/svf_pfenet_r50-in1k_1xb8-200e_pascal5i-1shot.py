# SVF with the head of the original PFENet, from ImageNet weights.
_base_ = [
    "../../_base_/models/svf_r50.py",
    "../../_base_/datasets/pascal5i.py",
    "../../_base_/schedules/sgd_svf.py",
    "../../_base_/svf_runtime.py",
]

model = dict(decode_head=dict(type="PFENetHead"))
