"""The method in plain PyTorch."""
