# Row 2 with both targets on the decoder's hidden tokens.
_base_ = "mrmae_vit-base_mimic_8xb128-200e_in1k.py"

model = dict(mimic_at="decoder")
