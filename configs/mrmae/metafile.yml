# No weights are published, and no result has been reproduced at full scale.
Collections:
- Name: MR-MAE
  Paper:
    Title: 'Mimic before Reconstruct: Enhancing Masked Autoencoders with Feature Mimicking'
    URL: https://arxiv.org/abs/2303.05475
  README: configs/mrmae/README.md
Models:
- Name: convvit-base_8xb512-linear-90e_in1k
  In Collection: MR-MAE
  Config: configs/mrmae/benchmarks/convvit-base_8xb512-linear-90e_in1k.py
- Name: convvit-base_convmae-pre_8xb128-100e_in1k
  In Collection: MR-MAE
  Config: configs/mrmae/benchmarks/convvit-base_convmae-pre_8xb128-100e_in1k.py
- Name: convvit-base_mrmae-pre_8xb128-100e_in1k
  In Collection: MR-MAE
  Config: configs/mrmae/benchmarks/convvit-base_mrmae-pre_8xb128-100e_in1k.py
- Name: convmae_convvit-base_24xb128-1600e_in1k
  In Collection: MR-MAE
  Config: configs/mrmae/convmae_convvit-base_24xb128-1600e_in1k.py
- Name: mask-rcnn_convvit-base_16xb2-25e_coco
  In Collection: MR-MAE
  Config: configs/mrmae/detection/mask-rcnn_convvit-base_16xb2-25e_coco.py
- Name: vitdet_convvit-base_8xb2-25e_coco
  In Collection: MR-MAE
  Config: configs/mrmae/detection/vitdet_convvit-base_8xb2-25e_coco.py
- Name: mrmae_convvit-base_8xb128-400e_in1k
  In Collection: MR-MAE
  Config: configs/mrmae/mrmae_convvit-base_8xb128-400e_in1k.py
- Name: upernet_convvit-base_8xb2-127e_ade20k
  In Collection: MR-MAE
  Config: configs/mrmae/segmentation/upernet_convvit-base_8xb2-127e_ade20k.py
