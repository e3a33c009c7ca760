# The episodes of PASCAL-5i. The other few-shot data sets change what differs.
data_root = "data/VOCdevkit/VOC2012"
fold = 0
shots = 1
size = 473
novel_images = "drop"  # or "background", which scores about 3 points lower
linked = dict(data_root=data_root, fold=fold, shots=shots, size=size, novel_images=novel_images)

images = dict(type="Pascal5i", data_root=data_root, fold=fold)
augmentations = [
    dict(type="RandomRotate", prob=0.5, degree=10, pad_val=(104, 116, 124)),
    dict(type="RandomBlur"),
    dict(type="RandomFlip", prob=0.5),
]
train_dataloader = dict(
    batch_size=8,
    num_workers=4,
    persistent_workers=True,
    collate_fn=dict(type="default_collate"),
    sampler=dict(type="SeededSampler"),
    dataset=dict(
        type="EpisodeDataset",
        images=images,
        split="train",
        shots=shots,
        novel_images=novel_images,
        pipeline=[
            dict(type="RandomRescale", ratio_range=(0.9, 1.1)),
            *augmentations,
            dict(type="ForegroundCrop", size=size),
        ],
    ),
)
val_dataloader = dict(
    batch_size=1,
    num_workers=2,
    collate_fn=dict(type="default_collate"),
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        type="EpisodeDataset",
        images=images,
        split="val",
        shots=shots,
        episodes=1000,
        seed=321,
        pipeline=[dict(type="FitToCanvas", size=size, authors_protocol=True)],
    ),
)
test_dataloader = {**val_dataloader, "dataset": {**val_dataloader["dataset"], "split": "test"}}
val_evaluator = test_evaluator = dict(type="FewShotMetric")
val_cfg = dict()
