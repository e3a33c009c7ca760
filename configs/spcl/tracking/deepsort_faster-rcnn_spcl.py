# mmdet's DeepSORT with your re-ID model. Set the checkpoint, and run it with mmdet's own tools.
_base_ = "mmdet::deepsort/deepsort_faster-rcnn_r50_fpn_8xb2-4e_mot17halftrain_test-mot17halfval.py"

custom_imports = dict(imports=["mmext_spcl.plugin"])
model = dict(
    reid=dict(
        _delete_=True,
        type="TrackerReID",
        init_cfg=dict(type="Pretrained", checkpoint="work_dirs/spcl_r50_1xb64-50e_own"),
    ),
    # A Euclidean distance. No two unit vectors are further apart than mmdet's 2.0.
    tracker=dict(reid=dict(match_score_thr=1.1)),
)
