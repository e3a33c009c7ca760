optim_wrapper = dict(
    type="OptimWrapper",
    constructor="LearningRateDecayOptimWrapperConstructor",
    optimizer=dict(type="AdamW", lr=5e-4, betas=(0.9, 0.999), weight_decay=0.05),
    paramwise_cfg=dict(
        layer_decay_rate=0.65, flat_decay_mult=0.0, custom_keys={"pos_embed": dict(decay_mult=0.0)}
    ),
)
