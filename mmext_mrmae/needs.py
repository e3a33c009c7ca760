"""The toolboxes that training needs."""

NEEDS = {
    "MR-MAE": ("mmpretrain",),
    "MR-MAE detection": ("mmpretrain", "mmdet"),
    "MR-MAE segmentation": ("mmpretrain", "mmseg"),
}
