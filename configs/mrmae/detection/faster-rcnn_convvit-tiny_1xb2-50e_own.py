# Your own boxes, as COCO, LabelMe, YOLO or VOC annotations, sized for a CPU. Set data_root.
_base_ = "mask-rcnn_convvit-tiny_1xb2-50e_own.py"

model = dict(
    type="FasterRCNN",
    data_preprocessor=dict(pad_mask=False),
    roi_head=dict(mask_roi_extractor=None, mask_head=None),
)
load_objects = dict(type="LoadAnnotations")
train_steps = _base_.train_dataloader.dataset.pipeline
test_steps = _base_.test_dataloader.dataset.pipeline
train_dataloader = dict(dataset=dict(pipeline=[train_steps[0], load_objects, *train_steps[2:]]))
test_set = dict(pipeline=[*test_steps[:2], load_objects, *test_steps[3:]])
val_dataloader = test_dataloader = dict(dataset=test_set)
val_evaluator = test_evaluator = dict(metric="bbox")
