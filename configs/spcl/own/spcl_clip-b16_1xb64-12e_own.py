# Unsupervised, on your own crops, from OpenAI's CLIP ViT-B/16: the choice on a GPU. Set data_root.
_base_ = "spcl_dinov2-s_1xb64-20e_own.py"

model = dict(backbone=dict(name="ViT-B-16-quickgelu.openai", frozen_patches=True))
optim_wrapper = dict(optimizer=dict(lr=2e-5))
train_cfg = dict(max_epochs=12)
