# Unsupervised, on your own crops, scored on their test split along the way. Set data_root.
_base_ = "spcl_r50_1xb64-50e_own.py"

data_root = "data/my_crops"

val_dataloader = dict(_base_.test_dataloader, _delete_=True)
val_evaluator = dict(_base_.test_evaluator, _delete_=True)
val_cfg = dict(_delete_=True)
