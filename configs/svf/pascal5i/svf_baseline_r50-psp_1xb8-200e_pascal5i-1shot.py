# What the SVF paper calls PFENet: the baseline head on the backbone of BAM's first stage.
_base_ = [
    "../../_base_/models/svf_r50.py",
    "../../_base_/datasets/pascal5i.py",
    "../../_base_/schedules/sgd_svf.py",
    "../../_base_/svf_runtime.py",
]

model = dict(base_checkpoint="work_dirs/pspnet_r50_1xb12-100e_pascal5i/fold{fold}")
