optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="Adam", lr=3.5e-4, weight_decay=5e-4))
param_scheduler = [dict(type="MultiStepLR", milestones=[20, 40], gamma=0.1)]
train_cfg = dict(by_epoch=True, max_epochs=50, val_interval=10)
