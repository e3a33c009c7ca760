# The ensemble of two separately trained models. Give tools/test.py the fine-tuned CLIP model;
# the fine-tuned DINO model is its partner.
_base_ = "vit-base_8xb128-100e_in1k.py"

model = dict(type="EnsembleClassifier", partners=["work_dirs/vit-base_dino-pre_8xb128-100e_in1k"])
