# Row 2 with both targets on the decoder's hidden tokens.
_base_ = "mrmae_vit-base_8xb128-200e_in1k.py"

model = dict(fused_layers=1, selection="random", mimic_at="decoder")
