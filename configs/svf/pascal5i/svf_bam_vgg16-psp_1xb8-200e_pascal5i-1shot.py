_base_ = "svf_bam_r50-psp_1xb8-200e_pascal5i-1shot.py"

model = dict(
    backbone=dict(backbone=dict(_delete_=True, type="FewShotVGG")),
    decode_head=dict(in_channels=(256, 512, 512)),
    base_learner=dict(in_channels=512),
    base_checkpoint="work_dirs/pspnet_vgg16_1xb12-100e_pascal5i/fold{fold}",
)
