Import:
  - configs/mrmae/metafile.yml
  - configs/svf/metafile.yml
  - configs/spcl/metafile.yml
