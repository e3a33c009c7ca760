optim_wrapper = dict(
    type="OptimWrapper",
    constructor="BackboneLayerDecay",
    optimizer=dict(type="AdamW", lr=8e-5, weight_decay=0.1),
    paramwise_cfg=dict(
        layer_decay_rate=1.0,
        norm_decay_mult=0.0,
        custom_keys=dict(position_bias=dict(decay_mult=0.0)),
    ),
)
auto_scale_lr = dict(enable=False, base_batch_size=32)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.001, end=0.125, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", convert_to_iter_based=True),
]
train_cfg = dict(by_epoch=True, max_epochs=25, val_interval=1)
