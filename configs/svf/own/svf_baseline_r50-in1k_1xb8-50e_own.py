# SVF with the baseline head on your own masks, from ImageNet weights.
_base_ = [
    "../../_base_/models/svf_r50.py",
    "../../_base_/datasets/own_masks.py",
    "../../_base_/schedules/adamw_svf.py",
    "../../_base_/svf_runtime.py",
]

data_root = "data/my_masks"
classes = None  # names for the mask values 1, 2, ...; default: classes.txt, or the folders' names
novel_classes = None  # the names to test on; default: the fold-th quarter of the classes

model = dict(backbone=dict(tuning=dict(stages=(3, 4))), decode_head=dict(foreground_share=0.12))
mixed_precision = "auto"  # bf16 on a GPU that has it
