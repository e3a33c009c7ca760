"""Sizes that make every test quick."""

ARCH = dict(widths=(8, 12, 16), depths=(1, 2, 3), num_heads=2)
DECODER = dict(width=16, depth=2, num_heads=2)
CLIP_SIZES = dict(
    embed_dim=12,
    vision_cfg=dict(image_size=64, patch_size=16, width=32, head_width=16, layers=2),
    text_cfg=dict(context_length=4, vocab_size=8, width=8, heads=1, layers=1),
)
VIT_SIZES = dict(embed_dim=24, depth=2, num_heads=2)

PRETRAIN = "mrmae/folder/mrmae_convvit-tiny_knn_1xb16-15e_folder.py"
FINETUNE = "mrmae/folder/convvit-tiny_1xb32-30e_folder.py"
