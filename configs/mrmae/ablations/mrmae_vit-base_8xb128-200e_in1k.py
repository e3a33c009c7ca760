# Row 4: a plain ViT with the mimic loss, focused mimicking and multi-layer fusion.
_base_ = "mrmae_convvit-base_8xb128-200e_in1k.py"

model = dict(backbone=dict(arch="vit-base"))
