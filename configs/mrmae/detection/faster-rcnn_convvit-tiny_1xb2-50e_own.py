# Your own boxes, as COCO, LabelMe, YOLO or VOC annotations, sized for a CPU. Set data_root.
_base_ = "mask-rcnn_convvit-tiny_1xb2-50e_own.py"

model = dict(
    type="FasterRCNN",
    data_preprocessor=dict(pad_mask=False),
    roi_head=dict(mask_roi_extractor=None, mask_head=None),
)
load_objects = dict(type="LoadAnnotations")
train_steps = [
    _base_.load_image,
    load_objects,
    _base_.resize,
    dict(type="RandomFlip", prob=0.5),
    _base_.pack,
]
test_steps = [_base_.load_image, _base_.resize, load_objects, _base_.pack]
train_dataloader = dict(dataset=dict(pipeline=train_steps))
test_set = dict(pipeline=test_steps)
val_dataloader = test_dataloader = dict(dataset=test_set)
val_evaluator = test_evaluator = dict(metric="bbox")
