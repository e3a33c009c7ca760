# SVF with the baseline head on PASCAL-5i, from ImageNet weights.
_base_ = [
    "../../_base_/models/svf_vgg16.py",
    "../../_base_/datasets/pascal5i.py",
    "../../_base_/schedules/sgd_svf.py",
    "../../_base_/svf_runtime.py",
]
