# Unsupervised, on your own crops. Set data_root to a folder or a CSV file.
_base_ = [
    "../../_base_/models/spcl_r50.py",
    "../../_base_/datasets/reid.py",
    "../../_base_/schedules/adam_50e.py",
    "../../_base_/spcl_runtime.py",
]

data_root = "data/my_crops"
size = dict(_delete_=True, area=256 * 128)  # upright, square or wide, as the crops are
linked = dict(data_root=data_root)

own = dict(type="OwnReID", data_root=data_root)
train_dataloader = dict(dataset=dict(target=own))
test_dataloader = dict(dataset=own)
# Training needs no identities. If you have some, the safeguard scores the run on them.
val_dataloader = val_evaluator = val_cfg = None

# Beyond the paper: Cluster Contrast's memory and schedule, GeM, and camera-aware clustering.
model = dict(memory=dict(type="ClusterMemory", momentum=0.1), neck=dict(gem=True))
default_hooks = dict(
    memory=dict(
        eps=0.5,
        k1="auto",
        constraints=True,
        refresh=True,
        outliers=False,
        independence=False,
        compactness=False,
        centre_cameras=True,
        camera_aware=True,
    ),
    safeguard=dict(type="SafeguardHook"),
)
mixed_precision = "auto"  # bf16 on a GPU that has it
