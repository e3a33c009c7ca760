model = dict(
    type="FewShotSegmentor",
    data_preprocessor=dict(type="EpisodePreprocessor"),
    backbone=dict(
        type="SVFBackbone",
        backbone=dict(type="FewShotResNet", name="resnet50.tv_in1k"),
        tuning=dict(train="S", stages=(2, 3, 4)),
    ),
    decode_head=dict(type="BaselineHead"),
    base_checkpoint=None,
)
