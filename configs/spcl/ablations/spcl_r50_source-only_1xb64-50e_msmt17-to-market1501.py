# The source classes alone; the target is only tested on.
_base_ = "../spcl_r50_1xb64-50e_msmt17-to-market1501.py"

model = dict(domain_bn=False)
train_dataloader = dict(dataset=dict(target=None))
