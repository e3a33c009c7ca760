# SVF with BAM. Train pspnet_vgg16_1xb12-20e_coco20i.py on the same fold first.
_base_ = [
    "../../_base_/models/svf_vgg16.py",
    "../../_base_/datasets/coco20i.py",
    "../../_base_/schedules/sgd_svf.py",
    "../../_base_/svf_runtime.py",
]

model = dict(
    decode_head=dict(type="BAMHead", shots=_base_.shots),
    base_learner=dict(type="BaseLearnerHead"),
    base_checkpoint="work_dirs/pspnet_vgg16_1xb12-20e_coco20i/fold{fold}",
)
train_cfg = dict(max_epochs=50)
