# SVF with the head of the original PFENet, from ImageNet weights.
_base_ = "svf_baseline_r50-in1k_1xb8-50e_coco20i-1shot.py"

model = dict(decode_head=dict(type="PFENetHead", bins=(1.0, 0.5, 0.25, 0.125)))
