"""Configs as plain values: what training and inference both do with them, with no mmengine."""
