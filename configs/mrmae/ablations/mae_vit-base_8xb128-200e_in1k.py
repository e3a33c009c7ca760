# Row 1: reconstruction alone.
_base_ = "mrmae_vit-base_8xb128-200e_in1k.py"

model = dict(teachers=None)
