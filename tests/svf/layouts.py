"""Small copies of the benchmarks' layouts. Every class is in seven images of each split."""

import json

import numpy as np
from PIL import Image


def _label_maps(classes, per_image):
    """Yield label maps of 48 x 48 squares, which pass the benchmarks' 2,048 pixels."""
    for labels in np.tile(np.reshape(classes, (-1, per_image)), (7, 1)):
        yield np.kron([labels, [0] * per_image], np.ones((48, 48))).astype(np.uint8)[:60]


def _save(root, image, mask, labels):
    for path, values in ((image, labels * 3), (mask, labels)):
        if path:
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(values).save(root / path)


def write_pascal(root):
    lists = root / "ImageSets/Segmentation"
    lists.mkdir(parents=True)
    for split in ("train", "val"):
        for i, labels in enumerate(_label_maps(range(1, 21), 1)):
            _save(
                root, f"JPEGImages/{split}{i}.jpg", f"SegmentationClassAug/{split}{i}.png", labels
            )
    for name, numbers in dict(train=range(90), train_noval=range(60, 140), val=range(140)).items():
        split = name.partition("_")[0]
        (lists / f"{name}.txt").write_text("".join(f"{split}{i}\n" for i in numbers))
    return root


def write_coco(root, pngs=False):
    """Category ids have gaps, as COCO's do. Each image shows five classes of one fold."""
    (root / "annotations").mkdir(parents=True)
    for part in ("train2014", "val2014"):
        images, annotations = [], []
        for i, labels in enumerate(_label_maps(np.arange(1, 81).reshape(20, 4).T, 5)):
            name = f"COCO_{part}_{i:012}"
            _save(root, f"{part}/{name}.jpg", pngs and f"annotations/{part}/{name}.png", labels)
            images.append(dict(id=i, file_name=f"{name}.jpg", height=60, width=240))
            for x in range(0, 240, 48):
                outline = [[x, 0, x + 48, 0, x + 48, 48, x, 48]]
                if x == 0:  # as a crowd is stored
                    outline = dict(size=[60, 240], counts=[0, *[48, 12] * 47, 48, 12 + 192 * 60])
                category = 2 * int(labels[0, x])
                annotations.append(dict(image_id=i, category_id=category, segmentation=outline))
        categories = [dict(id=2 * i) for i in range(80, 0, -1)]
        content = dict(images=images, annotations=annotations, categories=categories)
        (root / f"annotations/instances_{part}.json").write_text(json.dumps(content))
    return root


def write_fss(root):
    (root / "splits").mkdir(parents=True)
    for split, names in dict(trn=["abacus", "peregine_falcon"], val=["bee"], test=["cup"]).items():
        (root / f"splits/{split}.txt").write_text("\n".join(names))
        for name in names:
            for i in range(1, 11):
                _save(
                    root,
                    f"{name}/{i}.jpg",
                    f"{name}/{i}.png",
                    255 * np.tri(20, k=i, dtype=np.uint8),
                )
    Image.new("RGB", (7, 7)).save(root / "peregine_falcon/8.png")
    return root
