# No weights are published, and no result has been reproduced at full scale.
Collections:
- Name: SpCL
  Paper:
    Title: Self-paced Contrastive Learning with Hybrid Memory for Domain Adaptive Object Re-ID
    URL: https://arxiv.org/abs/2006.02713
  README: configs/spcl/README.md
Models:
- Name: spcl_r50-ibn_1xb64-50e_market1501-to-msmt17
  In Collection: SpCL
  Config: configs/spcl/ibn/spcl_r50-ibn_1xb64-50e_market1501-to-msmt17.py
- Name: spcl_r50-ibn_1xb64-50e_market1501
  In Collection: SpCL
  Config: configs/spcl/ibn/spcl_r50-ibn_1xb64-50e_market1501.py
- Name: spcl_r50-ibn_1xb64-50e_msmt17-to-market1501
  In Collection: SpCL
  Config: configs/spcl/ibn/spcl_r50-ibn_1xb64-50e_msmt17-to-market1501.py
- Name: spcl_r50-ibn_1xb64-50e_msmt17
  In Collection: SpCL
  Config: configs/spcl/ibn/spcl_r50-ibn_1xb64-50e_msmt17.py
- Name: spcl_r50-ibn_1xb64-50e_personx-to-market1501
  In Collection: SpCL
  Config: configs/spcl/ibn/spcl_r50-ibn_1xb64-50e_personx-to-market1501.py
- Name: spcl_r50-ibn_1xb64-50e_personx-to-msmt17
  In Collection: SpCL
  Config: configs/spcl/ibn/spcl_r50-ibn_1xb64-50e_personx-to-msmt17.py
- Name: spcl_r50-ibn_1xb64-50e_vehicleid-to-veri
  In Collection: SpCL
  Config: configs/spcl/ibn/spcl_r50-ibn_1xb64-50e_vehicleid-to-veri.py
- Name: spcl_r50-ibn_1xb64-50e_vehiclex-to-veri
  In Collection: SpCL
  Config: configs/spcl/ibn/spcl_r50-ibn_1xb64-50e_vehiclex-to-veri.py
- Name: spcl_r50-ibn_1xb64-50e_veri
  In Collection: SpCL
  Config: configs/spcl/ibn/spcl_r50-ibn_1xb64-50e_veri.py
- Name: spcl_r50_1xb64-50e_market1501-to-msmt17
  In Collection: SpCL
  Config: configs/spcl/spcl_r50_1xb64-50e_market1501-to-msmt17.py
- Name: spcl_r50_1xb64-50e_market1501
  In Collection: SpCL
  Config: configs/spcl/spcl_r50_1xb64-50e_market1501.py
- Name: spcl_r50_1xb64-50e_msmt17-to-market1501
  In Collection: SpCL
  Config: configs/spcl/spcl_r50_1xb64-50e_msmt17-to-market1501.py
- Name: spcl_r50_1xb64-50e_msmt17
  In Collection: SpCL
  Config: configs/spcl/spcl_r50_1xb64-50e_msmt17.py
- Name: spcl_r50_1xb64-50e_personx-to-market1501
  In Collection: SpCL
  Config: configs/spcl/spcl_r50_1xb64-50e_personx-to-market1501.py
- Name: spcl_r50_1xb64-50e_personx-to-msmt17
  In Collection: SpCL
  Config: configs/spcl/spcl_r50_1xb64-50e_personx-to-msmt17.py
- Name: spcl_r50_1xb64-50e_vehicleid-to-veri
  In Collection: SpCL
  Config: configs/spcl/spcl_r50_1xb64-50e_vehicleid-to-veri.py
- Name: spcl_r50_1xb64-50e_vehiclex-to-veri
  In Collection: SpCL
  Config: configs/spcl/spcl_r50_1xb64-50e_vehiclex-to-veri.py
- Name: spcl_r50_1xb64-50e_veri
  In Collection: SpCL
  Config: configs/spcl/spcl_r50_1xb64-50e_veri.py
