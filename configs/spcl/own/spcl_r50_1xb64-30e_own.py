# Unsupervised, on your own crops: a ResNet-50 gains nothing after 30 epochs. Set data_root.
_base_ = "spcl_r50_1xb64-50e_own.py"

train_cfg = dict(max_epochs=30)
