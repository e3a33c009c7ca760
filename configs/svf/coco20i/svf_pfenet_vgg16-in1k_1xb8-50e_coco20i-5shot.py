_base_ = "svf_pfenet_vgg16-in1k_1xb8-50e_coco20i-1shot.py"

shots = 5
