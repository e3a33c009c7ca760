# BAM's first stage: a PSPNet on the base classes of one fold.
_base_ = "../pascal5i/pspnet_r50_1xb12-100e_pascal5i.py"

data_root = "data/coco"
linked = dict(data_root=data_root)

coco = dict(images=dict(type="Coco20i", data_root=data_root))
train_dataloader = val_dataloader = test_dataloader = dict(dataset=coco)
train_cfg = dict(max_epochs=20)
optim_wrapper = dict(paramwise_cfg=None)
