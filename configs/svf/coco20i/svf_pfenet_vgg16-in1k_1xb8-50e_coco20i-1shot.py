# SVF with the head of the original PFENet, from ImageNet weights.
_base_ = [
    "../../_base_/models/svf_vgg16.py",
    "../../_base_/datasets/coco20i.py",
    "../../_base_/schedules/sgd_svf.py",
    "../../_base_/svf_runtime.py",
]

model = dict(decode_head=dict(type="PFENetHead", bins=(1.0, 0.5, 0.25, 0.125)))
train_cfg = dict(max_epochs=50)
