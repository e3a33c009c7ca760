# Your own outlined objects, as COCO, LabelMe or YOLO annotations. Set data_root.
_base_ = [
    "../../_base_/models/mask_rcnn_convvit.py",
    "../../_base_/datasets/coco.py",
    "../../_base_/schedules/adamw_detection.py",
    "../../_base_/default_runtime.py",
]

checkpoint = "work_dirs/mrmae_convvit-base_1xb64-100e_folder"
data_root = "data/my_objects/"
classes = None  # the names to detect; default: those in the annotations
# Where there is no train.json, these stand for the splits of whatever layout data_root has.
train_files = dict(ann_file="train.json", data_prefix=dict(img="images/"))
val_files = dict(ann_file="val.json", data_prefix=dict(img="images/"))

linked = dict(data_root=_base_.data_root, classes=classes)
train_dataloader = dict(
    dataset=dict(train_files, classes=classes, filter_cfg=dict(filter_empty_gt=False))
)
val_dataloader = test_dataloader = dict(dataset=dict(val_files, classes=classes))

# Group norm, since two images are too few for BN.
norm_cfg = dict(type="GN", num_groups=32)
head = dict(num_classes="auto", norm_cfg=norm_cfg)
model = dict(
    neck=[_base_.model.neck[0], dict(_base_.model.neck[1], norm_cfg=norm_cfg)],
    roi_head=dict(bbox_head=head, mask_head=head),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, by_epoch=False, end=50),
    dict(type="CosineAnnealingLR", convert_to_iter_based=True),
]
train_cfg = dict(max_epochs=50, val_interval=5)

default_hooks = dict(
    visualization=dict(type="DetVisualizationHook"), annotations=dict(type="AnnotationGuard")
)
visualizer = dict(type="DetLocalVisualizer", name="visualizer")
randomness = dict(seed=0)
mixed_precision = "auto"  # bf16 on a GPU that has it
env_cfg = dict(cudnn_benchmark=False)  # it would search anew for each number of boxes
