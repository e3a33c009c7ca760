# Row 4 with DINO in CLIP's place.
_base_ = "mrmae_vit-base_8xb128-200e_in1k.py"

model = dict(
    teachers=dict(clip=None, dino=dict(type="TimmTeacher", name="vit_base_patch16_224.dino"))
)
