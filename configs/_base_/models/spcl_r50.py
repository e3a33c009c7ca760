model = dict(
    type="SpCL",
    data_preprocessor=dict(
        type="ReIDDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        to_rgb=True,
    ),
    backbone=dict(type="ReIDResNet", name="resnet50.tv_in1k"),
    neck=dict(type="EmbeddingNeck"),
    memory=dict(type="HybridMemory", momentum=0.2),
    loss=dict(type="UnifiedContrastiveLoss", temperature=0.05),
    bn_group_size=16,
    domain_bn=False,
)
