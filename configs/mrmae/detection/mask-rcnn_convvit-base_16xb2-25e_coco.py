# The paper's Mask R-CNN, with large-scale jitter.
_base_ = [
    "../../_base_/models/mask_rcnn_convvit.py",
    "../../_base_/datasets/coco.py",
    "../../_base_/schedules/adamw_detection.py",
    "../../_base_/default_runtime.py",
]

default_hooks = dict(visualization=dict(type="DetVisualizationHook"))
visualizer = dict(type="DetLocalVisualizer", name="visualizer")
randomness = dict(seed=0)

data_root = "data/coco/"
linked = dict(data_root=_base_.data_root)
env_cfg = dict(cudnn_benchmark=False)  # it would search anew for each number of boxes
