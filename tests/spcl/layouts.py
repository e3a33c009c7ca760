"""The benchmarks' folder layouts, filled from a folder in Market-1501's, and frames with boxes."""

import shutil

import numpy as np
from PIL import Image


def place(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(image, path)


def write_benchmarks(root, market, msmt_version=1):
    parts = [
        sorted((market / p).iterdir()) for p in ("bounding_box_train", "query", "bounding_box_test")
    ]
    for name, folders in {
        "Market-1501-v15.09.15": ("bounding_box_train", "query", "bounding_box_test"),
        "PersonX": ("bounding_box_train", "query", "bounding_box_test"),
        "VeRi_with_plate": ("image_train", "image_query", "image_test"),
        "AIC20_ReID_Simulation": ("image_train",),
    }.items():
        for folder, images in zip(folders, parts, strict=False):
            for image in images:
                two_digits = image.name.replace("_c", "_c1" if name == "PersonX" else "_c")
                place(root / name / folder / two_digits, image)

    msmt = root / f"MSMT17_V{msmt_version}"
    lists = dict(train=parts[0][:-8], val=parts[0][-8:], query=parts[1], gallery=parts[2])
    for name, images in lists.items():
        part = "train" if name in ("train", "val") else "test"
        lines = []
        for i, image in enumerate(images):
            identity, camera = image.name[:4], image.name[6]
            path = f"{identity}/{identity}_{i:03}_1{camera}_0303{name}_0001_0.jpg"
            place(msmt / (part if msmt_version == 1 else f"mask_{part}_v2") / path, image)
            lines.append(f"{path} {int(identity)}\r\n")
        (msmt / f"list_{name}.txt").write_text("".join(lines) + "\r\n", "utf-8-sig")

    vehicles = root / "VehicleID_V1.0"
    (vehicles / "train_test_split").mkdir(parents=True)
    for name, images in dict(train_list=parts[0], test_list_800=parts[2]).items():
        for image in images:
            place(vehicles / "image" / image.name, image)
        lines = [f"{image.stem} {int(image.name[:4])}\n" for image in images]
        (vehicles / "train_test_split" / f"{name}.txt").write_text("".join(lines))
    return root


# Frame, track, left, top, width, height. The first track starts partly outside the frame.
BOXES = [(f, t + 1, 30 * t + 2 * f - 3, 4 + f, 20, 40 + t) for f in range(4) for t in range(3)]


def write_frames(root, names="{:06}.png", first=1, seed=0):
    """Write the frames of ``BOXES`` to ``img1``, and return them."""
    frames = np.random.default_rng(seed).integers(0, 256, (4, 64, 96, 3), np.uint8)
    (root / "img1").mkdir(parents=True)
    for number, frame in enumerate(frames, first):
        Image.fromarray(frame).save(root / "img1" / names.format(number))
    return frames


def mot(root, first=1, row="{f},{t},{x},{y},{w},{h},1,1,1", header=""):
    lines = [row.format(f=f + first, t=t, x=x, y=y, w=w, h=h) for f, t, x, y, w, h in BOXES]
    (root / "gt").mkdir()
    (root / "gt/gt.txt").write_text(header + "\n".join(lines), "utf-8")
    return root
