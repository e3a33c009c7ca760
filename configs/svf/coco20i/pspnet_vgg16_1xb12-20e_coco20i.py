_base_ = "pspnet_r50_1xb12-20e_coco20i.py"

model = dict(backbone=dict(_delete_=True, type="FewShotVGG"))
