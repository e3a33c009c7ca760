_base_ = "../spcl_r50_1xb64-50e_vehiclex-to-veri.py"

model = dict(
    backbone=dict(
        ibn=True,
        pretrained="https://github.com/XingangPan/IBN-Net/releases/download/v1.0/resnet50_ibn_a-d9d0bb7b.pth",
    )
)
