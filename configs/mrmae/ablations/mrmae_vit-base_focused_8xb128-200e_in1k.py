# Row 3: the mimic loss and focused mimicking, without fusion.
_base_ = "mrmae_vit-base_8xb128-200e_in1k.py"

model = dict(fused_layers=1)
