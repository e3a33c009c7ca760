# SVF on the last four blocks of DINOv2-Small, through the ridge head, on your own masks.
# It starts from what ridge_dinov2-s_own.py does with no training, which is its frozen control.
_base_ = [
    "../../_base_/models/svf_ridge.py",
    "../../_base_/datasets/own_masks.py",
    "../../_base_/schedules/adamw_svf.py",
    "../../_base_/svf_runtime.py",
]

size = 518
model = dict(
    backbone=dict(
        backbone=dict(
            type="FewShotViT", name="vit_small_patch14_reg4_dinov2.lvd142m", out_indices=(-1,)
        ),
        tuning=dict(stages=None, names=("blocks.8", "blocks.9", "blocks.10", "blocks.11")),
    ),
)
optim_wrapper = dict(optimizer=dict(lr=1e-2))
mixed_precision = "auto"  # bf16 on a GPU that has it
