# No weights are published, and no result has been reproduced at full scale.
Collections:
- Name: SVF
  Paper:
    Title: 'Singular Value Fine-tuning: Few-shot Segmentation requires Few-parameters Fine-tuning'
    URL: https://arxiv.org/abs/2206.06122
  README: configs/svf/README.md
Models:
- Name: pspnet_r50_1xb12-20e_coco20i
  In Collection: SVF
  Config: configs/svf/coco20i/pspnet_r50_1xb12-20e_coco20i.py
- Name: pspnet_vgg16_1xb12-20e_coco20i
  In Collection: SVF
  Config: configs/svf/coco20i/pspnet_vgg16_1xb12-20e_coco20i.py
- Name: svf_bam_r50-psp_1xb8-50e_coco20i-1shot
  In Collection: SVF
  Config: configs/svf/coco20i/svf_bam_r50-psp_1xb8-50e_coco20i-1shot.py
- Name: svf_bam_r50-psp_1xb8-50e_coco20i-5shot
  In Collection: SVF
  Config: configs/svf/coco20i/svf_bam_r50-psp_1xb8-50e_coco20i-5shot.py
- Name: svf_bam_vgg16-psp_1xb8-50e_coco20i-1shot
  In Collection: SVF
  Config: configs/svf/coco20i/svf_bam_vgg16-psp_1xb8-50e_coco20i-1shot.py
- Name: svf_bam_vgg16-psp_1xb8-50e_coco20i-5shot
  In Collection: SVF
  Config: configs/svf/coco20i/svf_bam_vgg16-psp_1xb8-50e_coco20i-5shot.py
- Name: svf_baseline_r50-in1k_1xb8-50e_coco20i-1shot
  In Collection: SVF
  Config: configs/svf/coco20i/svf_baseline_r50-in1k_1xb8-50e_coco20i-1shot.py
- Name: svf_baseline_r50-in1k_1xb8-50e_coco20i-5shot
  In Collection: SVF
  Config: configs/svf/coco20i/svf_baseline_r50-in1k_1xb8-50e_coco20i-5shot.py
- Name: svf_baseline_r50-psp_1xb8-50e_coco20i-1shot
  In Collection: SVF
  Config: configs/svf/coco20i/svf_baseline_r50-psp_1xb8-50e_coco20i-1shot.py
- Name: svf_baseline_r50-psp_1xb8-50e_coco20i-5shot
  In Collection: SVF
  Config: configs/svf/coco20i/svf_baseline_r50-psp_1xb8-50e_coco20i-5shot.py
- Name: svf_baseline_vgg16-in1k_1xb8-50e_coco20i-1shot
  In Collection: SVF
  Config: configs/svf/coco20i/svf_baseline_vgg16-in1k_1xb8-50e_coco20i-1shot.py
- Name: svf_baseline_vgg16-in1k_1xb8-50e_coco20i-5shot
  In Collection: SVF
  Config: configs/svf/coco20i/svf_baseline_vgg16-in1k_1xb8-50e_coco20i-5shot.py
- Name: svf_pfenet_r50-in1k_1xb8-50e_coco20i-1shot
  In Collection: SVF
  Config: configs/svf/coco20i/svf_pfenet_r50-in1k_1xb8-50e_coco20i-1shot.py
- Name: svf_pfenet_r50-in1k_1xb8-50e_coco20i-5shot
  In Collection: SVF
  Config: configs/svf/coco20i/svf_pfenet_r50-in1k_1xb8-50e_coco20i-5shot.py
- Name: svf_pfenet_vgg16-in1k_1xb8-50e_coco20i-1shot
  In Collection: SVF
  Config: configs/svf/coco20i/svf_pfenet_vgg16-in1k_1xb8-50e_coco20i-1shot.py
- Name: svf_pfenet_vgg16-in1k_1xb8-50e_coco20i-5shot
  In Collection: SVF
  Config: configs/svf/coco20i/svf_pfenet_vgg16-in1k_1xb8-50e_coco20i-5shot.py
- Name: pspnet_r50_1xb12-20e_fss1000
  In Collection: SVF
  Config: configs/svf/fss1000/pspnet_r50_1xb12-20e_fss1000.py
- Name: svf_bam_r50-psp_1xb8-50e_fss1000-1shot
  In Collection: SVF
  Config: configs/svf/fss1000/svf_bam_r50-psp_1xb8-50e_fss1000-1shot.py
- Name: svf_bam_r50-psp_1xb8-50e_fss1000-5shot
  In Collection: SVF
  Config: configs/svf/fss1000/svf_bam_r50-psp_1xb8-50e_fss1000-5shot.py
- Name: svf_baseline_r50-in1k_1xb8-50e_fss1000-1shot
  In Collection: SVF
  Config: configs/svf/fss1000/svf_baseline_r50-in1k_1xb8-50e_fss1000-1shot.py
- Name: svf_baseline_r50-in1k_1xb8-50e_fss1000-5shot
  In Collection: SVF
  Config: configs/svf/fss1000/svf_baseline_r50-in1k_1xb8-50e_fss1000-5shot.py
- Name: svf_pfenet_r50-in1k_1xb8-50e_fss1000-1shot
  In Collection: SVF
  Config: configs/svf/fss1000/svf_pfenet_r50-in1k_1xb8-50e_fss1000-1shot.py
- Name: svf_pfenet_r50-in1k_1xb8-50e_fss1000-5shot
  In Collection: SVF
  Config: configs/svf/fss1000/svf_pfenet_r50-in1k_1xb8-50e_fss1000-5shot.py
- Name: pspnet_r50_1xb12-100e_pascal5i
  In Collection: SVF
  Config: configs/svf/pascal5i/pspnet_r50_1xb12-100e_pascal5i.py
- Name: pspnet_vgg16_1xb12-100e_pascal5i
  In Collection: SVF
  Config: configs/svf/pascal5i/pspnet_vgg16_1xb12-100e_pascal5i.py
- Name: svf_bam_r50-psp_1xb8-200e_pascal5i-1shot
  In Collection: SVF
  Config: configs/svf/pascal5i/svf_bam_r50-psp_1xb8-200e_pascal5i-1shot.py
- Name: svf_bam_r50-psp_1xb8-200e_pascal5i-5shot
  In Collection: SVF
  Config: configs/svf/pascal5i/svf_bam_r50-psp_1xb8-200e_pascal5i-5shot.py
- Name: svf_bam_vgg16-psp_1xb8-200e_pascal5i-1shot
  In Collection: SVF
  Config: configs/svf/pascal5i/svf_bam_vgg16-psp_1xb8-200e_pascal5i-1shot.py
- Name: svf_bam_vgg16-psp_1xb8-200e_pascal5i-5shot
  In Collection: SVF
  Config: configs/svf/pascal5i/svf_bam_vgg16-psp_1xb8-200e_pascal5i-5shot.py
- Name: svf_baseline_r50-in1k_1xb8-200e_pascal5i-1shot
  In Collection: SVF
  Config: configs/svf/pascal5i/svf_baseline_r50-in1k_1xb8-200e_pascal5i-1shot.py
- Name: svf_baseline_r50-in1k_1xb8-200e_pascal5i-5shot
  In Collection: SVF
  Config: configs/svf/pascal5i/svf_baseline_r50-in1k_1xb8-200e_pascal5i-5shot.py
- Name: svf_baseline_r50-psp_1xb8-200e_pascal5i-1shot
  In Collection: SVF
  Config: configs/svf/pascal5i/svf_baseline_r50-psp_1xb8-200e_pascal5i-1shot.py
- Name: svf_baseline_r50-psp_1xb8-200e_pascal5i-5shot
  In Collection: SVF
  Config: configs/svf/pascal5i/svf_baseline_r50-psp_1xb8-200e_pascal5i-5shot.py
- Name: svf_baseline_vgg16-in1k_1xb8-200e_pascal5i-1shot
  In Collection: SVF
  Config: configs/svf/pascal5i/svf_baseline_vgg16-in1k_1xb8-200e_pascal5i-1shot.py
- Name: svf_baseline_vgg16-in1k_1xb8-200e_pascal5i-5shot
  In Collection: SVF
  Config: configs/svf/pascal5i/svf_baseline_vgg16-in1k_1xb8-200e_pascal5i-5shot.py
- Name: svf_pfenet_r50-in1k_1xb8-200e_pascal5i-1shot
  In Collection: SVF
  Config: configs/svf/pascal5i/svf_pfenet_r50-in1k_1xb8-200e_pascal5i-1shot.py
- Name: svf_pfenet_r50-in1k_1xb8-200e_pascal5i-5shot
  In Collection: SVF
  Config: configs/svf/pascal5i/svf_pfenet_r50-in1k_1xb8-200e_pascal5i-5shot.py
- Name: svf_pfenet_vgg16-in1k_1xb8-200e_pascal5i-1shot
  In Collection: SVF
  Config: configs/svf/pascal5i/svf_pfenet_vgg16-in1k_1xb8-200e_pascal5i-1shot.py
- Name: svf_pfenet_vgg16-in1k_1xb8-200e_pascal5i-5shot
  In Collection: SVF
  Config: configs/svf/pascal5i/svf_pfenet_vgg16-in1k_1xb8-200e_pascal5i-5shot.py
