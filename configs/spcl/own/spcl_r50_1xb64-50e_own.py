# Unsupervised, on your own crops. Set data_root to a folder or a CSV file.
_base_ = "spcl_r50_val_1xb64-50e_own.py"

data_root = "data/my_crops"

# Training needs no identities. If you have some, tools/test.py scores them.
val_dataloader = val_evaluator = val_cfg = None
