# SVF with the baseline head on FSS-1000, from ImageNet weights.
_base_ = [
    "../../_base_/models/svf_r50.py",
    "../../_base_/datasets/fss1000.py",
    "../../_base_/schedules/sgd_svf.py",
    "../../_base_/svf_runtime.py",
]

train_cfg = dict(max_epochs=50)
