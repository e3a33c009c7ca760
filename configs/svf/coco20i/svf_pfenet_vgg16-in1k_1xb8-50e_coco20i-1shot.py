_base_ = "svf_pfenet_r50-in1k_1xb8-50e_coco20i-1shot.py"

model = dict(
    backbone=dict(backbone=dict(_delete_=True, type="FewShotVGG")),
    decode_head=dict(in_channels=(256, 512, 512)),
)
