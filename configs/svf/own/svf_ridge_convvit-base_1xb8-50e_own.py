# SVF on a ConvMAE backbone that was pre-trained on your own unlabelled images.
_base_ = [
    "../../_base_/models/svf_ridge.py",
    "../../_base_/datasets/own_masks.py",
    "../../_base_/schedules/adamw_svf.py",
    "../../_base_/svf_runtime.py",
]

custom_imports = dict(imports=["mmext_svf.plugin", "mmext_mrmae.plugin"])
checkpoint = "work_dirs/mrmae_convvit-base_1xb64-100e_folder"
linked = dict(checkpoint=checkpoint)
size = 448  # a multiple of 16

convmae = dict(type="mmpretrain.ConvMAE", init_cfg=dict(type="Pretrained", checkpoint=checkpoint))
model = dict(
    backbone=dict(
        backbone=dict(convmae, arch="base", _delete_=True), tuning=dict(stages=3, names=None)
    ),
)
optim_wrapper = dict(optimizer=dict(lr=1e-2))
mixed_precision = "auto"  # bf16 on a GPU that has it
