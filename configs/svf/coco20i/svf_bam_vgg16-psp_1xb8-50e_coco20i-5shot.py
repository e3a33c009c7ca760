_base_ = "svf_bam_vgg16-psp_1xb8-50e_coco20i-1shot.py"

shots = 5
linked = dict(shots=shots)
train_dataloader = val_dataloader = test_dataloader = dict(dataset=dict(shots=shots))
model = dict(decode_head=dict(shots=shots))
