# Pre-training on class folders, with the kNN accuracy along the way. Set data_root.
_base_ = "mrmae_convvit-tiny_1xb16-15e_folder.py"

data_root = "data/my_pictures"

val_dataloader = _base_.test_dataloader
val_evaluator = _base_.test_evaluator
val_cfg = dict()
