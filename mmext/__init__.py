"""What the plugins share, the ``mmext`` command and the demo."""

__version__ = "0.1.0"
