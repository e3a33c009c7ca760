# Row 4 mimicking CLIP and DINO jointly.
_base_ = "mrmae_vit-base_8xb128-200e_in1k.py"

model = dict(teachers=dict(dino=dict(type="TimmTeacher", name="vit_base_patch16_224.dino")))
