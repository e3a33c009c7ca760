# SVF with the baseline head on COCO-20i, from ImageNet weights.
_base_ = [
    "../../_base_/models/svf_vgg16.py",
    "../../_base_/datasets/coco20i.py",
    "../../_base_/schedules/sgd_svf.py",
    "../../_base_/svf_runtime.py",
]

train_cfg = dict(max_epochs=50)
