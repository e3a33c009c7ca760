_base_ = "default_runtime.py"

default_scope = "mmdet"
custom_imports = dict(imports=["mmext_spcl.plugin"])
default_hooks = dict(
    memory=dict(type="HybridMemoryHook", eps=0.6), visualization=dict(type="RankingHook")
)
randomness = dict(seed=1)
