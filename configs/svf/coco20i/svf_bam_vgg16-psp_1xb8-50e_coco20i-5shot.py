_base_ = "svf_bam_vgg16-psp_1xb8-50e_coco20i-1shot.py"

shots = 5
model = dict(decode_head=dict(shots=shots))
