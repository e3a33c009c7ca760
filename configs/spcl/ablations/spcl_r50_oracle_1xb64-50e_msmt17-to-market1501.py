# The target's true identities in the clusters' place.
_base_ = "../spcl_r50_1xb64-50e_msmt17-to-market1501.py"

default_hooks = dict(memory=dict(oracle=True))
