# Row 2: the mimic loss on randomly chosen patches.
_base_ = "mrmae_vit-base_8xb128-200e_in1k.py"

model = dict(fused_layers=1, selection="random")
