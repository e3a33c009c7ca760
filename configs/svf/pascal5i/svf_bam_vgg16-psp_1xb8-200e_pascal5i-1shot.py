# SVF with BAM. Train pspnet_vgg16_1xb12-100e_pascal5i.py on the same fold first.
_base_ = [
    "../../_base_/models/svf_vgg16.py",
    "../../_base_/datasets/pascal5i.py",
    "../../_base_/schedules/sgd_svf.py",
    "../../_base_/svf_runtime.py",
]

model = dict(
    decode_head=dict(type="BAMHead", shots=_base_.shots),
    base_learner=dict(type="BaseLearnerHead"),
    base_checkpoint="work_dirs/pspnet_vgg16_1xb12-100e_pascal5i/fold{fold}",
)
