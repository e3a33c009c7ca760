# Your own masks or annotations in any layout, sized for a CPU. Set data_root.
_base_ = "upernet_convvit-tiny_1xb8-10e_voc-layout.py"

custom_imports = dict(imports=["mmext_mrmae.segmentation"])
classes = None  # names for the values 0, 1, 2, ...; default: those in the data's legend
linked = dict(classes=classes)

model = dict(decode_head=dict(num_classes="auto"), auxiliary_head=dict(num_classes="auto"))
own = dict(_delete_=True, type="LabelMapFolder", data_root=_base_.linked.data_root, classes=classes)
train_dataloader = dict(dataset=dict(own, split="train", pipeline=_base_.train_pipeline))
val_dataloader = dict(dataset=dict(own, split="val", pipeline=_base_.test_pipeline))
test_dataloader = dict(dataset=dict(own, split="test", pipeline=_base_.test_pipeline))
default_hooks = dict(annotations=dict(type="AnnotationGuard"))
