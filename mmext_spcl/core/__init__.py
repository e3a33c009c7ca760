"""The method in plain PyTorch, with no toolbox import."""
