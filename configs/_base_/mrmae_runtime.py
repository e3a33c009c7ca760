_base_ = "default_runtime.py"

default_scope = "mmpretrain"
custom_imports = dict(imports=["mmext_mrmae.plugin"])
default_hooks = dict(visualization=dict(type="VisualizationHook", enable=False))
visualizer = dict(type="UniversalVisualizer")
randomness = dict(seed=0)
