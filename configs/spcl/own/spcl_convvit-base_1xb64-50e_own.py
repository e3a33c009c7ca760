# Unsupervised, from a ConvMAE backbone that was pre-trained on your own unlabelled images.
_base_ = "spcl_r50_1xb64-50e_own.py"

custom_imports = dict(imports=["mmext_spcl.plugin", "mmext_mrmae.plugin"])
checkpoint = "work_dirs/mrmae_convvit-base_1xb64-100e_folder"
linked = dict(checkpoint=checkpoint)

convmae = dict(type="mmpretrain.ConvMAE", init_cfg=dict(type="Pretrained", checkpoint=checkpoint))
model = dict(
    backbone=dict(convmae, arch="base", out_indices=-1, _delete_=True),
    neck=dict(gem=False),
)
optim_wrapper = dict(optimizer=dict(type="AdamW", lr=3e-5, weight_decay=0.01))
