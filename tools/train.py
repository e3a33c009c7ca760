#!/usr/bin/env python
"""Train any config. Run ``tools/train.py CONFIG --help`` for the options."""

import sys

from mmext.engine.launch import run_toolbox_script

if __name__ == "__main__":
    run_toolbox_script("train", sys.argv[1:])
