# What the SVF paper calls PFENet: the baseline head on the backbone of BAM's first stage.
_base_ = "svf_baseline_r50-in1k_1xb8-200e_pascal5i-1shot.py"

model = dict(base_checkpoint="work_dirs/pspnet_r50_1xb12-100e_pascal5i/fold{fold}")
