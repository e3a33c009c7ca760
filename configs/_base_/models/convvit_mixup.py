# The classifier with Mixup and CutMix, for ImageNet.
_base_ = "convvit_classifier.py"

model = dict(
    train_cfg=dict(augments=[dict(type="Mixup", alpha=0.8), dict(type="CutMix", alpha=1.0)]),
    data_preprocessor=dict(num_classes=1000),
)
