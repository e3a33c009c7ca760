# No training: ridge regression on frozen DINOv2 features. `mmext folds` scores it on your own
# masks. Without a checkpoint, `mmext segment` takes its backbone from here.
_base_ = ["../../_base_/datasets/own_masks.py", "../../_base_/svf_runtime.py"]

data_root = "data/my_masks"
size = 518
model = dict(
    type="FewShotSegmentor",
    data_preprocessor=dict(type="EpisodePreprocessor"),
    backbone=dict(
        type="FewShotViT", name="vit_small_patch14_reg4_dinov2.lvd142m", out_indices=(-1,)
    ),
    decode_head=dict(type="RidgeHead"),
    masked_stage=None,
)
train_dataloader = val_dataloader = val_evaluator = val_cfg = None
