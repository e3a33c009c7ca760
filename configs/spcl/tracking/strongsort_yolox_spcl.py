# mmdet's StrongSORT with your re-ID model. Set the checkpoint, and run it with mmdet's own tools.
_base_ = "mmdet::strongsort/strongsort_yolox_x_8xb4-80e_crowdhuman-mot17halftrain_test-mot17halfval.py"  # fmt: skip # noqa: E501

custom_imports = dict(imports=["mmext_spcl.plugin"])
model = dict(
    reid=dict(
        _delete_=True,
        type="TrackerReID",
        init_cfg=dict(type="Pretrained", checkpoint="work_dirs/spcl_r50_1xb64-50e_own"),
    ),
    # A cosine distance. mmdet's 0.3 would turn down many true matches of whitened features.
    tracker=dict(reid=dict(match_score_thr=0.8)),
)
