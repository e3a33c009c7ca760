_base_ = "sgd_svf.py"

train_cfg = dict(max_epochs=50)
# The paper's SGD needs thousands of steps to start; a few hundred images do not give them.
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="AdamW", lr=1e-3),
    paramwise_cfg=dict(custom_keys={"_factors.S": dict(lr_mult=1.0)}),
)
