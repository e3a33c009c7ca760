_base_ = "svf_r50.py"

model = dict(backbone=dict(backbone=dict(_delete_=True, type="FewShotVGG")))
