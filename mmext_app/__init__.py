"""The ``mmext`` command and the demo: parsing and printing, with no method code."""
