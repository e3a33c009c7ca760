_base_ = "convmae_pretrain.py"

model = dict(teachers=dict(clip=dict(type="ClipTeacher", name="ViT-B-16", pretrained="openai")))
