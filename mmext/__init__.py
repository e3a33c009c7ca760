"""What the plugins share. It knows none of them."""

__version__ = "0.1.0"
