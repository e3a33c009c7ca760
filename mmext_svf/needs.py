"""The toolboxes that training needs."""

NEEDS = {"SVF": ("mmseg",)}
