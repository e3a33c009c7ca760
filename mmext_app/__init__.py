"""The ``mmext`` command and the demo: parsing and printing, with no method code."""

PLUGINS = ("mmext_mrmae", "mmext_svf", "mmext_spcl")
