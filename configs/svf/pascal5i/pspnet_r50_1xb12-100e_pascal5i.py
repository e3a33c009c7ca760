# BAM's first stage: a PSPNet on the base classes of one fold.
_base_ = [
    "../../_base_/models/pspnet_r50.py",
    "../../_base_/datasets/base_classes.py",
    "../../_base_/schedules/sgd_pspnet.py",
    "../../_base_/svf_runtime.py",
]

default_hooks = dict(visualization=None)
