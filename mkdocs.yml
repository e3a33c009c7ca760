site_name: mmext
site_dir: build/docs
use_directory_urls: false # so that the pages also open from the disk
strict: true
theme:
  name: readthedocs
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions: [pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false # importing torch and the toolboxes would slow down `make lint`
            docstring_section_style: list
            filters: ["!^_", "^__call__$"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
nav:
  - index.md
  - install.md
  - commands.md
  - Segmentation: [segment.md, studio.md, fit.md, svf.md]
  - Re-identification: [reid-use.md, spcl.md]
  - Pre-training: [mrmae.md, downstream.md]
  - Your data: [images.md, labels.md]
  - Training: [running.md, long-runs.md, speed.md]
  - Background: [measurements.md, differences.md, architecture.md]
  - API reference: [api/mrmae.md, api/svf.md, api/spcl.md, api/shared.md]
