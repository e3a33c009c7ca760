"""Speed and memory measurements. Run each with ``python -m benchmarks.NAME``."""
