"""The toolboxes that training needs."""

NEEDS = {"SpCL": ("mmdet", "mmpretrain")}  # mmdet's re-ID models build on mmpretrain's
