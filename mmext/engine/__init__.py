"""The runner, hooks and settings: all that builds on mmengine. ``registration`` registers it."""
