_base_ = "svf_bam_vgg16-psp_1xb8-200e_pascal5i-1shot.py"

shots = 5
model = dict(decode_head=dict(shots=shots))
