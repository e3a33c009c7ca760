model = dict(
    type="MRMAE",
    backbone=dict(type="ConvMAE", arch="base", img_size=224),
    decoder=dict(width=512, depth=8, num_heads=16),
    mask_ratio=0.75,
)
custom_hooks = [dict(type="ReconstructionHook", interval=10)]
