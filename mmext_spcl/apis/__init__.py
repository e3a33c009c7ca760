"""What the ``mmext`` command calls."""

from mmext_spcl.apis.radii import compare_radii

__all__ = ["compare_radii"]
