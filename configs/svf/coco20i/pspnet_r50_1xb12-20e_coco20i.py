# BAM's first stage: a PSPNet on the base classes of one fold.
_base_ = [
    "../../_base_/models/pspnet_r50.py",
    "../../_base_/datasets/base_classes.py",
    "../../_base_/schedules/sgd_pspnet.py",
    "../../_base_/svf_runtime.py",
]

data_root = "data/coco"
linked = dict(data_root=data_root)

coco = dict(images=dict(type="Coco20i", data_root=data_root))
train_dataloader = val_dataloader = test_dataloader = dict(dataset=coco)
train_cfg = dict(max_epochs=20)
optim_wrapper = dict(paramwise_cfg=None)
default_hooks = dict(visualization=None)
