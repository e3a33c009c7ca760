# SVF with BAM. Train pspnet_r50_1xb12-100e_pascal5i.py on the same fold first.
_base_ = [
    "../../_base_/models/svf_r50.py",
    "../../_base_/datasets/pascal5i.py",
    "../../_base_/schedules/sgd_svf.py",
    "../../_base_/svf_runtime.py",
]

model = dict(
    decode_head=dict(type="BAMHead", shots=_base_.shots),
    base_learner=dict(type="BaseLearnerHead"),
    base_checkpoint="work_dirs/pspnet_r50_1xb12-100e_pascal5i/fold{fold}",
)
