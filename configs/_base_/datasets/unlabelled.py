# Pre-training on a folder of unlabelled images.
_base_ = "pictures.py"

data_root = "data/my_pictures"
linked = dict(data_root=data_root)

train_dataloader = dict(dataset=dict(data_root=data_root, with_label=False))

# tools/test.py gives the kNN accuracy, if data_root has class folders.
labelled = dict(_base_.test_dataloader.dataset, data_root=data_root)
test_dataloader = dict(dataset=dict(_delete_=True, type="KNNDataset", dataset=labelled))
test_evaluator = dict(type="KNNAccuracy")
