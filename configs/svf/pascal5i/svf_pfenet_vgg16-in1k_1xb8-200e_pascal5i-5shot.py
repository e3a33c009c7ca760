_base_ = "svf_pfenet_vgg16-in1k_1xb8-200e_pascal5i-1shot.py"

shots = 5
linked = dict(shots=shots)
train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(shots=shots))
