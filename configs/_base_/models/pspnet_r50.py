model = dict(
    type="BasePSPNet",
    data_preprocessor=dict(
        type="SegDataPreProcessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        size_divisor=1,
    ),
    backbone=dict(type="FewShotResNet", name="resnet50.tv_in1k"),
    decode_head=dict(type="BaseLearnerHead", num_classes="auto"),
    test_cfg=dict(mode="whole"),
)
