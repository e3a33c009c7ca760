_base_ = "svf_baseline_r50-in1k_1xb8-50e_fss1000-1shot.py"

shots = 5
linked = dict(shots=shots)
train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(shots=shots))
