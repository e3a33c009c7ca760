_base_ = "default_runtime.py"

default_scope = "mmseg"
custom_imports = dict(imports=["mmext_svf.plugin"])
default_hooks = dict(
    class_split=dict(type="ClassSplitGuard"),
    singular_values=dict(type="SingularValueHook"),
    visualization=dict(type="EpisodeVisualizationHook"),
)
randomness = dict(seed=321)
test_cfg = dict(type="StrictTestLoop")
