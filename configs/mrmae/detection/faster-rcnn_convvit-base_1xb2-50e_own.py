# Your own boxes, as COCO, LabelMe, YOLO or VOC annotations. Set data_root.
_base_ = "mask-rcnn_convvit-base_1xb2-50e_own.py"

model = dict(
    type="FasterRCNN",
    data_preprocessor=dict(pad_mask=False),
    roi_head=dict(mask_roi_extractor=None, mask_head=None),
)
load_objects = dict(type="LoadAnnotations")
train_steps = [_base_.load_image, load_objects, *_base_.augmentations, dict(type="PackDetInputs")]
test_steps = [
    _base_.load_image,
    dict(type="Resize", scale=_base_.scale, keep_ratio=True),
    load_objects,
    dict(type="PackDetInputs"),
]
train_dataloader = dict(dataset=dict(pipeline=train_steps))
test_set = dict(pipeline=test_steps)
val_dataloader = test_dataloader = dict(dataset=test_set)
val_evaluator = test_evaluator = dict(metric="bbox")
