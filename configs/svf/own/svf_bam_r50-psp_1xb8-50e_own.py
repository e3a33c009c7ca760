# SVF with BAM. Train pspnet_r50_1xb12-50e_own.py on the same fold first.
_base_ = "svf_baseline_r50-in1k_1xb8-50e_own.py"

model = dict(
    decode_head=dict(type="BAMHead", shots=_base_.shots),
    base_learner=dict(type="BaseLearnerHead"),
    base_checkpoint="work_dirs/pspnet_r50_1xb12-50e_own/fold{fold}",
)
