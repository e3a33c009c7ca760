model = dict(
    type="ImageClassifier",
    data_preprocessor=dict(
        mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375], to_rgb=True
    ),
    backbone=dict(type="ConvMAE", arch="base", img_size=224, out_indices=(-1,), drop_path_rate=0.1),
    neck=dict(type="MeanNormNeck"),
    head=dict(
        type="LinearClsHead",
        num_classes=1000,
        loss=dict(type="LabelSmoothLoss", label_smooth_val=0.1),
        init_cfg=dict(type="TruncNormal", layer="Linear", std=2e-5),
    ),
)
custom_hooks = [dict(type="ClassNamesGuard")]
