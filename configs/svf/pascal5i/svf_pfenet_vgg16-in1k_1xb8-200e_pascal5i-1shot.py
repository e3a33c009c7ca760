_base_ = "svf_pfenet_r50-in1k_1xb8-200e_pascal5i-1shot.py"

model = dict(
    backbone=dict(backbone=dict(_delete_=True, type="FewShotVGG")),
    decode_head=dict(in_channels=(256, 512, 512)),
)
