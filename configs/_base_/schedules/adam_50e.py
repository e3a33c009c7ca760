optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="Adam", lr=3.5e-4, weight_decay=5e-4))
# With no fixed end, a finished run can be resumed with more epochs.
param_scheduler = [dict(type="MultiStepLR", milestones=[20, 40], gamma=0.1, end=10**9)]
train_cfg = dict(by_epoch=True, max_epochs=50, val_interval=10)
