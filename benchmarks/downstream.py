"""Short detection and segmentation runs on real images, through the toolboxes' own scripts."""

import json
from pathlib import Path

import typer

from benchmarks.tools import REPO, last_scores, run_stock_tool
from mmext.io.checkpoints import find_checkpoint

app = typer.Typer(add_completion=False)
CONFIGS = REPO / "configs" / "mrmae"


def train_and_test(toolbox: str, base: Path, settings: str, work_dir: Path) -> dict[str, float]:
    config = work_dir / "config.py"
    work_dir.mkdir(parents=True, exist_ok=True)
    config.write_text(f"_base_ = {str(base)!r}\n{settings}", "utf-8")
    run_stock_tool(toolbox, "train", config, "--work-dir", work_dir / "run")
    checkpoint = find_checkpoint(work_dir / "run")
    run_stock_tool(toolbox, "test", config, checkpoint, "--work-dir", work_dir / "run")
    return last_scores(work_dir / "run")


@app.command()
def overfit(
    coco: Path,
    checkpoint: str | None = None,
    epochs: int = 120,
    work_dir: Path = Path("work_dirs/overfit"),
) -> None:
    """Fit the first 8 images of COCO's train2017 with the tiny Mask R-CNN, and draw them."""
    from mmdet.apis import DetInferencer

    content = json.loads((coco / "annotations/instances_train2017.json").read_bytes())
    files = dict(
        ann_file="annotations/instances_train2017.json",
        data_prefix=dict(img="train2017/"),
        indices=8,
    )
    settings = f"""
checkpoint, data_root = {checkpoint!r}, {str(coco)!r}
classes = {[category["name"] for category in content["categories"]]!r}
train_dataloader = dict(dataset={files!r})
test_dataloader = dict(dataset={files!r})
val_dataloader = val_evaluator = val_cfg = None
train_cfg = dict(max_epochs={epochs})
default_hooks = dict(checkpoint=dict(interval={epochs}))
"""
    base = CONFIGS / "detection/mask-rcnn_convvit-tiny_1xb2-50e_own.py"
    scores = train_and_test("mmdet", base, settings, work_dir)
    images = [str(coco / "train2017" / row["file_name"]) for row in content["images"][:8]]
    DetInferencer(weights=str(find_checkpoint(work_dir / "run")))(images, out_dir=str(work_dir))
    box, mask = (100 * scores[f"coco/{kind}_mAP_50"] for kind in ("bbox", "segm"))
    print(f"box AP50 {box:.1f}, mask AP50 {mask:.1f}; images in {work_dir / 'vis'}")


@app.command()
def upernet(
    voc: Path,
    checkpoint: str | None = None,
    epochs: int = 5,
    work_dir: Path = Path("work_dirs/upernet"),
) -> None:
    """Train the tiny UperNet on a folder in PASCAL VOC's layout that has a classes.txt."""
    classes = ["background", *(voc / "classes.txt").read_text().split()]
    settings = f"""
checkpoint, data_root, classes = {checkpoint!r}, {str(voc)!r}, {classes!r}
head = dict(num_classes=len(classes))
model = dict(decode_head=head, auxiliary_head=head)
val_dataloader = val_evaluator = val_cfg = None
train_cfg = dict(max_epochs={epochs})
"""
    base = CONFIGS / "segmentation/upernet_convvit-tiny_1xb8-10e_voc-layout.py"
    scores = train_and_test("mmseg", base, settings, work_dir)
    print(", ".join(f"{name} {scores[name]:.1f}" for name in ("mIoU", "mAcc", "aAcc")))


if __name__ == "__main__":
    app()
