# MR-MAE: ConvMAE with a CLIP teacher, focused mimicking and multi-layer fusion.
_base_ = "convmae_convvit-base_24xb128-1600e_in1k.py"

model = dict(teachers=dict(clip=dict(type="ClipTeacher", name="ViT-B-16", pretrained="openai")))

param_scheduler = [
    dict(type="LinearLR", start_factor=1e-6, end=80, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", begin=80, convert_to_iter_based=True),
]
train_cfg = dict(max_epochs=400)
