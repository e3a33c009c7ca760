# Domain adaptation from labelled crops to unlabelled ones. Set both paths.
_base_ = "spcl_r50_1xb64-50e_own.py"

data_root = "data/my_crops"
train_dataloader = dict(
    dataset=dict(source=dict(type="OwnReID", data_root="data/my_labelled_crops"))
)

model = dict(domain_bn=True)
