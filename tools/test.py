#!/usr/bin/env python
"""Test any config. Run ``tools/test.py CONFIG --help`` for the options."""

import sys

from mmext.engine.launch import run_toolbox_script

if __name__ == "__main__":
    run_toolbox_script("test", sys.argv[1:])
