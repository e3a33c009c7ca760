"""One small set of rectangles, written in the layouts that labelling tools export."""

import json

import numpy as np
from PIL import Image

NAMES = ("nut", "bolt")
WIDTH, HEIGHT = 40, 20
SPLITS = dict(train=range(4), val=range(4, 7))


def objects_in(number):
    """Names with (left, top, right, bottom)."""
    return [("nut", (number, 2, number + 10, 12)), ("bolt", (22, 4, 30 + number, 18))]


def label_map(number):
    labels = np.zeros((HEIGHT, WIDTH), np.uint8)
    for name, (left, top, right, bottom) in objects_in(number):
        labels[top:bottom, left:right] = NAMES.index(name) + 1
    return labels


def polygon(box):
    left, top, right, bottom = box
    return [left, top, right, top, right, bottom, left, bottom]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        Image.fromarray(content).save(path)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")


def write_image(path, number):
    write(path, np.random.default_rng(number).integers(256, size=(HEIGHT, WIDTH, 3), dtype="u1"))


def coco(numbers, file_name="{}.jpg", first=1):
    content = dict(images=[], annotations=[])
    content["categories"] = [dict(id=i, name=name) for i, name in enumerate(NAMES, first)]
    for i, number in enumerate(numbers, first):
        content["images"].append(
            dict(id=i, file_name=file_name.format(number), width=WIDTH, height=HEIGHT)
        )
        for name, box in objects_in(number):
            size = box[2] - box[0], box[3] - box[1]
            row = dict(image_id=i, category_id=NAMES.index(name) + first, bbox=[*box[:2], *size])
            row.update(segmentation=[polygon(box)], area=size[0] * size[1], iscrowd=0)
            content["annotations"].append(dict(row, id=len(content["annotations"]) + first))
    return content


def labelme(number):
    shapes = [
        dict(label=name, points=np.reshape(polygon(box), (4, 2)).tolist(), group_id=None)
        for name, box in objects_in(number)
    ]
    shapes[1].update(shape_type="rectangle", points=shapes[1]["points"][2::-2])
    return dict(shapes=shapes, imagePath="..\\old.jpg", imageWidth=WIDTH, imageHeight=HEIGHT)


def yolo(number, polygons=False):
    lines = []
    for name, (x1, y1, x2, y2) in objects_in(number):
        box = [(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1]
        values = np.reshape(polygon((x1, y1, x2, y2)) if polygons else box, (-1, 2))
        lines.append(" ".join(map(str, [NAMES.index(name), *(values / (WIDTH, HEIGHT)).flat])))
    return "\n".join(lines)


def voc(number):
    sides = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    objects = (
        f"<object><name>{name}</name><bndbox>{sides.format(*box)}</bndbox></object>"
        for name, box in objects_in(number)
    )
    size = "<size><width>0</width><height>0</height></size>"  # as labelImg may write it
    return f"<annotation>{size}{''.join(objects)}</annotation>"


def plain_coco(root, split, numbers):
    write(root / f"{split}.json", coco(numbers))
    for number in numbers:
        write_image(root / f"images/{number}.jpg", number)


def roboflow_coco(root, split, numbers):
    folder = root / split.replace("val", "valid")
    content = coco(numbers, "{}.jpg")
    for category in content["categories"]:
        category["supercategory"] = "nut"
    content["categories"].insert(0, dict(id=0, name="nut", supercategory="none"))
    for row in content["annotations"]:
        row["id"] -= 1
    write(folder / "_annotations.coco.json", content)
    for number in numbers:
        write_image(folder / f"{number}.jpg", number)


def cvat_coco(root, split, numbers):
    """The bolts are brush masks. The files of both splits have the same names."""
    subset = dict(train="Train", val="Validation")[split]
    content = coco(numbers)
    for i, number in enumerate(numbers):
        content["images"][i]["file_name"] = f"frame_{i}.jpg"
        write_image(root / f"images/{subset}/frame_{i}.jpg", number)
        edges = np.flatnonzero(np.diff((label_map(number) == 2).ravel("F"))) + 1
        counts = np.diff([0, *edges, WIDTH * HEIGHT]).tolist()
        brushed = dict(segmentation=dict(size=[HEIGHT, WIDTH], counts=counts), iscrowd=1)
        content["annotations"][2 * i + 1].update(brushed, attributes=dict(occluded=False))
    write(root / f"annotations/instances_{subset}.json", content)


def loose_coco(root, split, numbers):
    """Ids from 0 and as text, another machine's paths, and nothing that can be worked out."""
    content = coco(numbers, "C:\\upload\\1\\{}.JPG", first=0)
    if split == "val":
        content["categories"].reverse()
    for row in content["annotations"]:
        row.update(image_id=str(row["image_id"]), category_id=f"{row['category_id']}.0", area=0)
        del row["iscrowd"], row["bbox"], row["id"]
    for row in content["images"]:
        row.update(width=None, height=None)
    write(root / f"my_{split}.json", content)
    for number in numbers:
        write_image(root / f"photos/{number}.jpg", number)


def labelme_files(root, split, numbers):
    for number in numbers:
        write_image(root / f"{split}/{number}.jpg", number)
        write(root / f"{split}/{number}.json", labelme(number))


def yolo_boxes(root, split, numbers):
    """Only ``data.yaml`` says which folder is which split."""
    write(root / "data.yaml", "train: ../images/a\nval: /old/images/b\nnames: [nut, bolt]")
    folder = dict(train="a", val="b")[split]
    for number in numbers:
        write_image(root / f"images/{folder}/{number}.jpg", number)
        write(root / f"labels/{folder}/{number}.txt", yolo(number))


def yolo_polygons(root, split, numbers):
    write(root / "classes.txt", "\n".join(NAMES))
    for i, number in enumerate(numbers):
        write_image(root / f"{split}/images/{i}.jpg", number)
        write(root / f"{split}/labels/{i}.txt", yolo(number, polygons=True))


def voc_files(root, split, numbers):
    write(root / f"ImageSets/Main/{split}.txt", "\n".join(map(str, numbers)))
    write(root / f"ImageSets/Main/nut_{split}.txt", "0 1")
    for number in numbers:
        write_image(root / f"JPEGImages/{number}.jpg", number)
        write(root / f"Annotations/{number}.xml", voc(number))


def cvat_masks(root, split, numbers):
    write(root / "labelmap.txt", "nut:9,200,9::\nbackground:0,0,0::\nbolt:250,50,83::")
    subset = dict(train="Train", val="Validation")[split]
    write(root / f"ImageSets/Segmentation/{subset}.txt", "\n".join(map(str, numbers)))
    colours = np.array([(0, 0, 0), (9, 200, 9), (250, 50, 83)], np.uint8)
    for number in numbers:
        write_image(root / f"JPEGImages/{number}.png", number)
        write(root / f"SegmentationClass/{number}.png", colours[label_map(number)])


def roboflow_masks(root, split, numbers):
    folder = root / split.replace("val", "valid")
    write(folder / "_classes.csv", "Pixel Value, Class\n0, background\n1, nut\n2, bolt")
    for number in numbers:
        write_image(folder / f"{number}.rf.jpg", number)
        write(folder / f"{number}.rf_mask.png", label_map(number))


def mask_folders(root, split, numbers):
    write(root / "classes.txt", "__ignore__\n_background_\nnut\nbolt")
    folder = root / dict(train="Training", val="valid")[split]
    for number in numbers:
        write_image(folder / f"Images/{number}.jpg", number)
        write(folder / f"Masks/{number}.png", label_map(number))


OUTLINES = (plain_coco, roboflow_coco, cvat_coco, loose_coco, labelme_files, yolo_polygons)
BOXES = (yolo_boxes, voc_files)
MASKS = (cvat_masks, roboflow_masks, mask_folders)


def export(root, layout):
    for split, numbers in SPLITS.items():
        layout(root, split, numbers)
    return root
