# Unsupervised, on VeRi-776.
_base_ = [
    "../_base_/models/spcl_r50.py",
    "../_base_/datasets/veri.py",
    "../_base_/schedules/adam_50e.py",
    "../_base_/spcl_runtime.py",
]
