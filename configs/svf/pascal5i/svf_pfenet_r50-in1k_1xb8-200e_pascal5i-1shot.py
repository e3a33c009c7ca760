# SVF with the head of the original PFENet, from ImageNet weights.
_base_ = "svf_baseline_r50-in1k_1xb8-200e_pascal5i-1shot.py"

model = dict(decode_head=dict(type="PFENetHead"))
