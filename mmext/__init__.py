"""What the plugins share. It knows none of them."""

__version__ = "0.2.0"
